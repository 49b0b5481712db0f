"""The worker process, which runs the subagent turns that sessions hand to Temporal."""
