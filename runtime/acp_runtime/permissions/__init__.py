"""The built-in security gate, and what users have allowed for good."""
