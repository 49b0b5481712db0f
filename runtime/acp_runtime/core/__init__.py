"""Sessions, turns, the tool pipeline and subagents. It imports no adapter."""
