"""The server: one process, with the API on one port and the agents' links on another."""
