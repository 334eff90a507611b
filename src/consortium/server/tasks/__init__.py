"""Tasks, from their submission to their final state."""
