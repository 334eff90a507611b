"""Consortium measured beside Salt and OpenSSH, on loopback, in one run."""
