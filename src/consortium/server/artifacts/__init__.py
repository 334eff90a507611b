"""Stored bytes: what tasks collect, and what operators upload for them."""
