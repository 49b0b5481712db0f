"""The composition root: it builds a runtime for each tenant of this process, and closes all that it built."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from functools import partial

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.capabilities import Approval, Approver, ProgressSink, RequestApproval
from acp_protocol.values.progress import ProgressEvent
from acp_runtime import Ceiling, Client, Runtime
from acp_runtime.base.concurrency import background, together
from acp_runtime.base.errors import Failure
from acp_runtime.store.sql import SqlStore
from acp_server.app.client import ClientSetup
from acp_server.app.provisioning import Provisioner
from acp_server.app.stores import for_tenant, open_store
from acp_server.settings.owner import SettingsOwner
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags
lazy from acp_server.trace.otel import Telemetry

DEFAULT_TENANT = "default"

_SUPERVISING = {"security", "budget", "model", "credentials"}


@asynccontextmanager
async def assemble(flags: Flags) -> AsyncIterator[Assembly]:
    """Yield the process's `Assembly`. On exit, close the runtimes, then their resources, and then the tasks."""
    async with background() as tasks:
        assembly = Assembly(flags, tasks)
        try:
            yield assembly
        finally:
            with anyio.CancelScope(shield=True):
                await assembly.end_sessions()
                await assembly.owned.aclose()


class Guest(Struct, frozen=True):
    """A client that shares this process with others, and does not own it."""

    tenant: str
    ceiling: Ceiling
    disconnect: Callable[[], None] | None = None  # given if it must never be waited for
    approver: Approver | None = None  # is asked once it has left; by default, approvals are deferred


class _Absent:
    """Stands in for a client that has left: it takes no events, and defers every approval."""

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        """Nobody is listening."""

    async def drain(self) -> None:
        """Nothing is queued."""

    async def request(self, request: RequestApproval) -> Approval:
        return Approval(defer=True)


class _Shared:
    """What all clients share: the store's connection, the models' connections, and one runtime for each tenant."""

    def __init__(self) -> None:
        self.store: SqlStore | None = None
        self.provisioner: Provisioner | None = None
        self.telemetry: ProgressSink | None = None
        self.runtimes: dict[str, Runtime] = {}


class Assembly:
    """The process as one client uses it. That is its owner, unless this came from `for_guest`."""

    def __init__(self, flags: Flags, tasks: TaskGroup) -> None:
        self.flags, self.tasks = flags, tasks
        self.owned = AsyncExitStack()
        self.settings_owner = SettingsOwner(flags)
        self.running: Runtime | None = None  # this client's, once it has been needed
        self.guest: Guest | None = None
        self._shared = _Shared()

    def for_guest(self, guest: Guest) -> Assembly:
        """Return the same process for another client, which must call `leave` in the end."""
        other = copy(self)
        other.running, other.guest = None, guest
        return other

    @property
    def settings(self) -> Settings:
        """The settings outside any project."""
        return self.settings_owner.user

    def settings_for(self, cwd: str) -> Settings:
        """Return the settings that a new session in a directory would run with."""
        return self.settings_owner.at(cwd).settings

    def tenant(self, asked: str | None) -> str:
        if self.guest:
            if asked not in (None, self.guest.tenant):
                raise Failure("tenant_fixed", f"this connection is for the tenant {self.guest.tenant!r}, and no other")
            return self.guest.tenant
        if self.flags.tenant is not None and asked not in (None, self.flags.tenant):
            raise Failure("tenant_fixed", "this server was started with --tenant, and works for no other")
        return self.flags.tenant or asked or DEFAULT_TENANT

    def open_store(self, tenant: str | None = None) -> SqlStore:
        """Return the store that the settings name."""
        return self.open_store_at(self.settings.config.store.url, tenant)

    def open_store_at(self, url: str | None, tenant: str | None = None) -> SqlStore:
        return open_store(url, self.settings.folders, tenant or self.tenant(None), self.tasks, self.owned)

    def runtime(self, client: ClientSetup) -> Runtime:
        """Return this client's runtime, building it at first use.

        So `initialize` works even with broken settings, which can be fixed before the next request.
        """
        if self.running is None:
            self.running = self._build_runtime(replace(client, tenant=self.tenant(client.tenant)))
        else:
            self.settings_owner.reload_after_login()
        return self.running

    def halt(self) -> None:
        for runtime in self._shared.runtimes.values():
            runtime.halt()

    def leave(self) -> None:
        """Detach this client from its sessions. Their work goes on."""
        if self.running:
            self.running.detach()

    async def end_sessions(self) -> None:
        """Close every session of the process. A guest only leaves."""
        if self.guest:
            self.leave()
        else:
            await together([runtime.aclose for runtime in self._shared.runtimes.values()])

    def _build_runtime(self, setup: ClientSetup) -> Runtime:
        shared, config, tenant = self._shared, self.settings.config, self.tenant(setup.tenant)
        shared.store = shared.store or self.open_store(tenant)
        store = for_tenant(shared.store, self.settings.folders, tenant)
        if config.telemetry.otel and shared.telemetry is None:
            shared.telemetry = telemetry = Telemetry()
            self.owned.push_async_callback(telemetry.aclose)
        shared.provisioner = shared.provisioner or Provisioner(self.settings_owner, setup, store, self.owned)
        client_for = partial(self._client, shared.provisioner, store)
        client = client_for(setup)
        if self.guest:
            absent = _Absent()
            answers = {"approval": self.guest.approver or absent}
            stand_in = client_for(ClientSetup(absent, answers, tenant, is_one_shot=setup.is_one_shot))
            client = replace(client, stand_in=stand_in, disconnect=self.guest.disconnect)
        if tenant not in shared.runtimes:
            shared.runtimes[tenant] = Runtime(store, client, self.tasks, config.limits.idle_s, shared.telemetry)
        return shared.runtimes[tenant].for_client(client)

    def _client(self, provisioner: Provisioner, store: SqlStore, setup: ClientSetup) -> Client:
        return Client(
            setup.progress,
            provisioner.for_client(setup, store).services_for,
            ceiling=self.guest.ceiling if self.guest else Ceiling(),
            supervises=bool(setup.answers.keys() & _SUPERVISING),
            is_one_shot=setup.is_one_shot,
        )
