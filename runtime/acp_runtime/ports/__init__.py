"""What the core needs from outside, as protocols and their values."""
