"""What crosses the wire, and the state machines that order it. Nothing here does I/O."""
