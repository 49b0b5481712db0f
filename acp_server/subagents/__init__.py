"""Subagent providers whose children work outside this process."""
