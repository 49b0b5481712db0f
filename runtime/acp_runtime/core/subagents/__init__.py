"""A session's subagents: starting them, following them and reporting their results."""
