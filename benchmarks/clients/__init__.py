"""Warm Python clients, each run as a process of its own in the environment it needs."""
