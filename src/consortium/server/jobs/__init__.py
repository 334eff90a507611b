"""Jobs: one capability on many agents, rolled out by the server."""
