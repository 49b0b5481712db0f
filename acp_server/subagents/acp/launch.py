"""The command and environment of one configured agent."""

import os

from acp_runtime.base.redaction import MIN_SECRET_CHARS, Secrets
from acp_runtime.core.context import Context
from acp_runtime.ports.options import process_environment
from acp_server.settings.schema import AcpAgentSettings
from acp_server.settings.settings import Settings

_HOME_VARIABLE = "ACP_SERVER_HOME"


class Launch:
    def __init__(self, name: str, agent: AcpAgentSettings, settings: Settings, tenant: str | None) -> None:
        self.provider, self.tenant = f"acp:{name}", tenant
        self.command, self.handshake_timeout_s = agent.command, agent.handshake_timeout_s
        passed = {variable: os.environ[variable] for variable in agent.pass_env if variable in os.environ}
        keys = [key for key in settings.keys.values() if len(key) >= MIN_SECRET_CHARS]
        self.secrets = Secrets.of_server([*keys, *passed.values()])  # it may have found our keys in a file
        self._environment = settings.command_environment | passed
        if os.environ.get(_HOME_VARIABLE):  # resolved, since the agent starts in another directory
            self._environment[_HOME_VARIABLE] = settings.folders.settings

    def environment(self, child: Context, max_total: int) -> dict[str, str]:
        """Return the agent's environment. The process is the subagent itself, so it gets the subagent's own depth."""
        return self._environment | process_environment(child.depth, child.max_depth, max_total)
