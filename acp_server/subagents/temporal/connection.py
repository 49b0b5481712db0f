"""A client's connection to Temporal, which is opened, and Temporal's SDK loaded, at first use."""

from collections.abc import Collection
from importlib import import_module

import anyio

from acp_runtime.base.errors import Failure, MissingExtra
from acp_runtime.core.subagents.spec import unsupported
from acp_server.settings.schema import TemporalSettings
from acp_server.settings.settings import Settings
lazy from acp_server.subagents.temporal.service import Service

NAME = "temporal"

# A worker has built-in versions of these capabilities, which must not silently replace the host's.
_NEVER_REPLACED = "credentials", "security", "budget", "model", "definitions", "context"


async def connect(config: TemporalSettings) -> Service:
    try:
        await anyio.to_thread.run_sync(import_module, f"{__package__}.service")  # it takes a third of a second
    except ImportError as error:
        raise MissingExtra("a subagent on a worker", "temporal", error) from None
    return await Service.connect(config)


class TemporalConnection:
    """Temporal as one client uses it. `hosted` names the capabilities that the client answers."""

    def __init__(self, config: TemporalSettings, settings: Settings, tenant: str, hosted: Collection[str]) -> None:
        self.config = config
        self.settings = settings
        self.tenant = tenant
        self._hosted = hosted
        self._service: Service | None = None
        self._connecting = anyio.Lock()

    @property
    def refusal(self) -> Failure | None:
        """Why this client's subagents cannot run on a worker, or None if they can."""
        relied_on = next((name for name in _NEVER_REPLACED if name in self._hosted), None)
        return unsupported(NAME, f"the host's {relied_on} capability, which no worker can ask") if relied_on else None

    async def service(self) -> Service:
        async with self._connecting:
            self._service = self._service or await connect(self.config)
            return self._service
