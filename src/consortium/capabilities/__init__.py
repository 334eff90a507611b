"""The server's half of each built-in. Every module here is loaded."""
