"""What an agent loads."""
