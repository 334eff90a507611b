"""The CA, and certificates over time: renewing them, and replacing the CA."""
