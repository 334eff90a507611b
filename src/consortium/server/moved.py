"""What work meets once it has been handed to another node."""


class MovedError(Exception):
    """This node does not hold it, or no longer."""
