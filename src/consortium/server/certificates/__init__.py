"""Certificates over time: renewing the agents' and the server's own, and replacing the CA."""
