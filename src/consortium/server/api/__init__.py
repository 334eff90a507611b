"""The API port: REST, and the SDK's socket, over one table of operations."""
