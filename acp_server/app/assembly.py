"""The composition root: it builds the one runtime of this process, and closes all that it built."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.core.runtime import Runtime
from acp_runtime.store.sql import SqlStore
from acp_server.app.client import Client
from acp_server.app.provisioning import Provisioner
from acp_server.app.stores import open_store
from acp_server.settings.credentials import keys_version
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags

_DEFAULT_TENANT = "default"


@asynccontextmanager
async def assemble(flags: Flags) -> AsyncIterator["Assembly"]:
    """On exit it closes the runtime, all that the runtime was given, and then the tasks."""
    async with background() as tasks:
        assembly = Assembly(flags, tasks)
        try:
            yield assembly
        finally:
            with anyio.CancelScope(shield=True):
                await assembly.end_sessions()
                await assembly.owned.aclose()


class Assembly:
    def __init__(self, flags: Flags, tasks: TaskGroup) -> None:
        self.flags, self.tasks = flags, tasks
        self.owned = AsyncExitStack()
        self.running: Runtime | None = None  # once it has been needed
        self._provisioner: Provisioner | None = None

    @cached_property
    def settings(self) -> Settings:
        return Settings(self.flags)

    def settings_for(self, cwd: str) -> Settings:
        """Those that a session there runs with."""
        return self.settings.at(cwd)

    def tenant(self, asked: str | None) -> str:
        if self.flags.tenant is not None and asked not in (None, self.flags.tenant):
            raise Failure("tenant_fixed", "this server was started with --tenant, and works for no other")
        return self.flags.tenant or asked or _DEFAULT_TENANT

    def open_store(self, tenant: str | None = None) -> SqlStore:
        """The one that the settings name."""
        return self.open_store_at(self.settings.config.store.url, tenant)

    def open_store_at(self, url: str | None, tenant: str | None = None) -> SqlStore:
        return open_store(url, self.settings.folders, tenant or self.tenant(None), self.tasks, self.owned)

    def runtime(self, client: Client) -> Runtime:
        """Built at first need, so that `initialize` answers whatever the settings are, and a mended file is read."""
        if self.running is None:
            settings, tenant = self.settings, self.tenant(client.tenant)
            client = replace(client, tenant=tenant)
            store = self.open_store(tenant)
            if settings.config.telemetry.otel:
                from acp_server.trace.otel import Telemetry

                telemetry = Telemetry(client.progress)
                self.owned.push_async_callback(telemetry.aclose)
                client = replace(client, progress=telemetry)
            self._provisioner = Provisioner(settings, client, store, self.owned)
            self.running = Runtime(
                store, client.progress, self._provisioner.services_for, self.tasks, settings.config.limits.idle_s
            )
        elif self.settings.keys_version != keys_version(self.settings.folders):  # after a login or a logout
            with suppress(Failure):  # a request to close must not fail for a file that has gone wrong
                self.reload()
        return self.running

    def reload(self) -> None:
        """Read the settings and the stored keys again. Open sessions follow from their next turn; the store stays."""
        self.settings = Settings(self.flags)
        if self.running and self._provisioner:
            self._provisioner.follow(self.settings)
            self.running.reprovision()

    def halt(self) -> None:
        if self.running:
            self.running.halt()

    async def end_sessions(self) -> None:
        if self.running:
            await self.running.aclose()
