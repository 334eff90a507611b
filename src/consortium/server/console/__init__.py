"""The web console. It has no rights of its own: all that it shows or does is a call of the API."""
