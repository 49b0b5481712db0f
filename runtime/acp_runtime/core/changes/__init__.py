"""What a session changes in its files: recording it, showing it, and taking it back or applying it elsewhere."""
