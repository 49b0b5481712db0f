"""What the provider declares. The rest of the package is loaded when its first child is opened."""

from acp_protocol.values.subagents import ProviderCapabilities
from acp_runtime.core.context import Context
from acp_runtime.core.runner import Driver
from acp_runtime.core.subagents.provider import SubagentProvider
from acp_server.settings.schema import AcpAgentSettings
from acp_server.settings.settings import Settings
lazy from acp_server.subagents.acp.driver import AcpDriver
lazy from acp_server.subagents.acp.launch import Launch


def acp_provider(name: str, agent: AcpAgentSettings, settings: Settings, tenant: str | None) -> SubagentProvider:
    def open_driver(context: Context) -> Driver:
        return AcpDriver(context, Launch(name, agent, settings, tenant))

    capabilities = ProviderCapabilities(
        depth_limit=True, output_schema=True, tool_filter=False, send_message=True, resume=agent.resume
    )
    return SubagentProvider(capabilities=capabilities, open_driver=open_driver, confined=False)
