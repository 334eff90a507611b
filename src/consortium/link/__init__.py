"""The asyncio drivers of the protocol, shared by both ends of a connection."""
