"""Example plugins. The halves are apart, so that an agent imports nothing of the server."""
