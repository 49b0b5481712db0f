"""Subagents on workers. Temporal decides which worker does a turn; all that is said passes through the shared store."""
