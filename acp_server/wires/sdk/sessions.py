"""The `session/*` methods."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import asdict

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Done
from acp_protocol.values.sessions import ListSessions, SessionList
from acp_runtime import Runtime, Session
from acp_server.wires.inputs import mcp_configs

_PAGE_BYTES = 16 * 1024 * 1024


class SessionMethods:
    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime

    def routes(self) -> Iterable[Route]:
        return (
            sdk.SESSION_CREATE.to(self._create),
            sdk.SESSION_RESUME.to(self._resume),
            sdk.SESSION_CONFIGURE.to(self._configure),
            sdk.SESSION_CLOSE.to(self._close),
            sdk.SESSION_DELETE.to(self._delete),
            sdk.SESSION_FORK.to(self._fork),
            sdk.SESSION_COMPACT.to(self._compact),
            sdk.SESSION_UNDO.to(self._undo),
            sdk.SESSION_REDO.to(self._redo),
            sdk.SESSION_DIFF.to(self._diff),
            sdk.SESSION_LIST.to(self._list),
            sdk.SESSION_EVENTS.to(self._events),
        )

    async def _create(self, params: sdk.CreateSession) -> sdk.AboutSession:
        chosen = asdict(params)
        session = await self._runtime().create(mcp_servers=mcp_configs(chosen.pop("mcp_servers")), **chosen)
        return sdk.AboutSession(session.id)

    async def _resume(self, params: sdk.ResumeSession) -> sdk.SessionState:
        async with self._runtime().opening(params.session_id, params.cwd, mcp_configs(params.mcp_servers)) as session:
            return await _state(session)

    async def _configure(self, params: sdk.ConfigureSession) -> sdk.SessionState:
        changes = {name: value for name, value in asdict(params).items() if value is not msgspec.UNSET}
        session_id, cwd = changes.pop("session_id"), changes.pop("cwd")
        if cwd is not None:
            await self._resume(sdk.ResumeSession(session_id, cwd=cwd))
        session = await self._runtime().get(session_id)
        await session.configure(**changes)
        return await _state(session)

    async def _close(self, params: sdk.AboutSession) -> Done:
        await self._runtime().close(params.session_id)
        return Done()

    async def _delete(self, params: sdk.AboutSession) -> Done:
        await self._runtime().delete(params.session_id)
        return Done()

    async def _fork(self, params: sdk.ForkSession) -> sdk.AboutSession:
        return sdk.AboutSession((await self._runtime().fork(params.session_id, params.after_turn)).id)

    async def _compact(self, params: sdk.AboutSession) -> sdk.Compacted:
        session = await self._runtime().get(params.session_id)
        return sdk.Compacted(*await session.compact())

    async def _undo(self, params: sdk.AboutChanges) -> sdk.Undone:
        return sdk.Undone(*await (await self._runtime().get(params.session_id)).undo(params.turn_id))

    async def _redo(self, params: sdk.AboutSession) -> sdk.Undone:
        return sdk.Undone(*await (await self._runtime().get(params.session_id)).redo())

    async def _diff(self, params: sdk.AboutChanges) -> sdk.SessionDiff:
        return sdk.SessionDiff(*await (await self._runtime().get(params.session_id)).diff(params.turn_id))

    async def _list(self, params: ListSessions) -> SessionList:
        return await self._runtime().list(params.cwd, params.cursor)

    async def _events(self, params: sdk.ListEvents) -> sdk.EventList:
        events: list[JsonObject] = []
        size = 0
        async for row in self._runtime().stored_events(params.session_id, params.after_seq):
            size += len(row.body)
            if len(events) == params.limit or (events and size > _PAGE_BYTES):
                break
            events.append({"seq": row.seq, "at": row.at, **msgspec.json.decode(row.body)})
        return sdk.EventList(tuple(events))


async def _state(session: Session) -> sdk.SessionState:
    options, queued = session.options, await session.queued_turns()
    return sdk.SessionState(session.id, options.cwd, options.mode, options.agent, options.model, queued)
