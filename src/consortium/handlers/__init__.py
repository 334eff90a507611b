"""The host's half of each built-in: a module named after its handler, loaded at first use."""
