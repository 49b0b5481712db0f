"""What a provider of subagents can do."""

from acp_protocol.values.base import Value

DEFAULT_AGENT, EXPLORER_AGENT = "general", "explorer"


class ProviderCapabilities(Value, frozen=True):
    """The options that a provider of subagents supports."""

    depth_limit: bool
    output_schema: bool
    tool_filter: bool
    send_message: bool
    resume: bool


IN_PROCESS_PROVIDERS = "spawn", "fork"
