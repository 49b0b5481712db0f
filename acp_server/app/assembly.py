"""The composition root: it builds the one runtime of this process, and closes all that it built."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_runtime import Client, Runtime
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.store.sql import SqlStore
from acp_server.app.client import ClientSetup
from acp_server.app.provisioning import Provisioner
from acp_server.app.stores import open_store
from acp_server.settings.owner import SettingsOwner
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags
lazy from acp_server.trace.otel import Telemetry

DEFAULT_TENANT = "default"


@asynccontextmanager
async def assemble(flags: Flags) -> AsyncIterator[Assembly]:
    """Yield the process's `Assembly`. On exit, close the runtime, then its resources, and then the tasks."""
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
        self.settings_owner = SettingsOwner(flags)

    @property
    def settings(self) -> Settings:
        """The settings outside any project."""
        return self.settings_owner.user

    def settings_for(self, cwd: str) -> Settings:
        """Return the settings that a new session in a directory would run with."""
        return self.settings_owner.at(cwd).settings

    def tenant(self, asked: str | None) -> str:
        if self.flags.tenant is not None and asked not in (None, self.flags.tenant):
            raise Failure("tenant_fixed", "this server was started with --tenant, and works for no other")
        return self.flags.tenant or asked or DEFAULT_TENANT

    def open_store(self, tenant: str | None = None) -> SqlStore:
        """Return the store that the settings name."""
        return self.open_store_at(self.settings.config.store.url, tenant)

    def open_store_at(self, url: str | None, tenant: str | None = None) -> SqlStore:
        return open_store(url, self.settings.folders, tenant or self.tenant(None), self.tasks, self.owned)

    def runtime(self, client: ClientSetup) -> Runtime:
        """Return the runtime, building it at first use.

        So `initialize` works even with broken settings, which can be fixed before the next request.
        """
        if self.running is None:
            settings, tenant = self.settings, self.tenant(client.tenant)
            client = replace(client, tenant=tenant)
            store = self.open_store(tenant)
            if settings.config.telemetry.otel:
                telemetry = Telemetry(client.progress)
                self.owned.push_async_callback(telemetry.aclose)
                client = replace(client, progress=telemetry)
            provisioner = Provisioner(self.settings_owner, client, store, self.owned)
            self.running = Runtime(
                store, Client(client.progress, provisioner.services_for), self.tasks, settings.config.limits.idle_s
            )
        else:
            self.settings_owner.reload_after_login()
        return self.running

    def halt(self) -> None:
        if self.running:
            self.running.halt()

    async def end_sessions(self) -> None:
        if self.running:
            await self.running.aclose()
