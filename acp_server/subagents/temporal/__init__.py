"""Subagents on workers. Temporal picks the worker for each turn, and all messages pass through the shared store."""
