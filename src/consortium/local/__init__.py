"""The commands that run a server in their own process: `server`, `up` and `demo`."""
