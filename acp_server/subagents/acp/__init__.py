"""The `acp:NAME` provider: any ACP agent, in a process of its own, as a subagent."""
