"""A real runtime in the test's own process, with a store in memory and a model that the test writes.

async with runtime_with(model, watcher) as runtime:
    session = await runtime.create(cwd)
"""

import itertools
from contextlib import AsyncExitStack, asynccontextmanager

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import AssistantMessage, Text
from acp_runtime import Client, Failure, Runtime
from acp_runtime.base.concurrency import background
from acp_runtime.ports.store import Row, SessionHead, UnknownSession
from acp_server.app.client import ClientSetup
from acp_server.app.provisioning import Provisioner
from acp_server.settings.owner import SettingsOwner
from acp_server.settings.sources import Flags


@asynccontextmanager
async def runtime_with(model, watcher, store=None, **capabilities):
    store = store or MemoryStore()
    async with background() as tasks, AsyncExitStack() as owned:
        setup = ClientSetup(watcher, capabilities, "default", open_model=lambda _: model)
        services_for = watcher.services_for = Provisioner(
            SettingsOwner(Flags(model="host/script")), setup, store, owned
        ).services_for
        runtime = Runtime(store, Client(watcher, services_for), tasks)
        owned.push_async_callback(runtime.aclose)
        yield runtime


class ScriptedModel:
    """Gives one reply for each request. A reply is a list of text, calls, errors to raise and things to await."""

    context_window = 100_000

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def complete(self, request, listener):
        self.requests.append([entry.message for entry in request.history])
        parts = []
        for part in self.replies.pop(0):
            if isinstance(part, Exception):
                raise part
            if isinstance(part, str):
                listener.text(part)
                parts.append(Text(part))
            elif callable(part):
                await part()
            else:
                parts.append(part)
        return Completion(AssistantMessage(tuple(parts)))


class Watcher:
    """A subscriber that keeps its events."""

    def __init__(self):
        self.events = []

    def emit(self, session_id, event):
        self.events.append(event)

    async def drain(self):
        pass

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


class MemoryStore:
    def __init__(self):
        self.sessions, self._numbers = {}, itertools.count(1)

    async def create(self, session, bodies):
        shared = self.sessions[session.base[0]].bodies[: session.base[1]] if session.base else []
        self.sessions[session.id] = _MemorySession(session, next(self._numbers), shared, bodies)
        return self.sessions[session.id]

    async def open(self, session_id):
        if session_id not in self.sessions:
            raise UnknownSession(session_id)
        return self.sessions[session_id]

    async def heads(self, session_ids):
        sessions = (self.sessions[each] for each in session_ids)
        return {each.id: SessionHead(len(each.bodies), bool(await each.inbox_ids())) for each in sessions}


class _MemorySession:
    store_name = "memory"

    def __init__(self, session, number, shared, bodies):
        self.id, self.parent, self.title, self.number = session.id, session.parent, session.title, number
        self.inherited, self.bodies = len(shared), [*shared, *bodies]
        self._items, self._leased = {}, False

    async def acquire(self):
        if self._leased:
            raise Failure("session_busy", f"session {self.id} is in use")
        self._leased = True

    async def release(self):
        self._leased = False

    async def read(self, after):
        return [Row(seq, 0, body) for seq, body in enumerate(self.bodies[after:], after + 1)]

    async def append(self, after, bodies, consumed, may_defer=None):
        assert self._leased
        assert after == len(self.bodies)
        self.bodies += bodies
        self._items = {item: body for item, body in self._items.items() if item not in consumed}

    async def set_title(self, title):
        self.title = title

    async def post(self, item, body):
        self._items.setdefault(item, body)

    async def inbox_ids(self):
        return list(self._items)

    async def inbox(self):
        return list(self._items.values())
