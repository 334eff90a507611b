"""What the server loads."""
