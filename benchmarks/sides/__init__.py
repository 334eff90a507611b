"""The contestants. Each method named by a row takes one checked sample."""
