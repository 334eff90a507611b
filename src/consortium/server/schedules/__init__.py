"""Jobs that start by the calendar."""
