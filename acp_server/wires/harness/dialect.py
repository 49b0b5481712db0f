"""A connection from the DeepSeek Harness SDK. Its client answers no request, so nobody can approve a call."""

import os
from collections.abc import Iterable
from functools import partial
from typing import get_args

import msgspec

from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.sdk.methods import SHUTDOWN
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Effort, Usage
from acp_runtime import Failure, Runtime, Session, Turn, require_directory
from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.ports.store import UnknownSession
from acp_server import __version__
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.settings.settings import Settings
from acp_server.wires.dialect import Dialect, shut_down
from acp_server.wires.harness import methods
from acp_server.wires.harness.render import HarnessRenderer
from acp_server.wires.inputs import to_content

_DEFAULT_PROVIDER, _DEEPSEEK_PRESET = "deepseek-official", "deepseek"
_EFFORTS: dict[str, Effort] = {effort: effort for effort in get_args(Effort)}


class _Harness:
    def __init__(self, peer: Peer, assembly: Assembly, initialize: methods.Initialize) -> None:
        self._peer, self._assembly = peer, assembly
        self._cwd = require_directory(initialize.cwd)
        self._model, self._effort = _model(initialize, assembly.settings), _effort(initialize.reasoning_effort)
        self._renderer = HarnessRenderer(peer)
        self._client = ClientSetup(self._renderer, {}, assembly.tenant(None), max_output_tokens=initialize.max_tokens)
        self._in_order = KeyedLock()

    @property
    def _runtime(self) -> Runtime:
        return self._assembly.runtime(self._client)

    def greeting(self) -> JsonObject:
        return {"serverInfo": {"name": "acp-server", "version": __version__}}

    def routes(self) -> Iterable[Route]:
        return (
            methods.PROMPT.to(self._prompt),
            methods.RESUME.to(self._resume),
            methods.GET_DIRECTORY.to(self._get_directory),
            methods.SET_DIRECTORY.to(self._set_directory),
            SHUTDOWN.to(partial(shut_down, self._peer, self._assembly)),
        )

    async def _prompt(self, params: methods.Prompt) -> JsonObject:
        async with self._in_order[params.session_id]:
            session = await self._open_or_create(params.session_id, self._cwd)
            turn = await session.prompt(await to_content(params.content_blocks), durable=True)
        self._assembly.tasks.start_soon(_report_if_never_started, self._renderer, session.id, turn)
        return {"messageId": turn.id}

    async def _resume(self, params: methods.AboutSession) -> JsonObject:
        async with self._in_order[params.session_id]:
            await self._open(params.session_id, self._cwd)
        return {}

    async def _get_directory(self, params: methods.AboutSession) -> JsonObject:
        try:
            async with self._in_order[params.session_id], self._runtime.opening(params.session_id) as session:
                return {"cwd": session.options.cwd}
        except UnknownSession:
            return {"cwd": self._cwd}

    async def _set_directory(self, params: methods.SetDirectory) -> JsonObject:
        current = (await self._get_directory(params))["cwd"]
        wanted = os.path.realpath(require_directory(os.path.join(current, params.path)))
        async with self._in_order[params.session_id]:
            session = await self._open_or_create(params.session_id, wanted)
        if session.resolved_cwd != wanted:
            advice = "a directory can be chosen only for a new session"
            raise Failure("unsupported_capability", f"this session works in {session.options.cwd}: {advice}")
        return {"cwd": wanted}

    async def _open_or_create(self, session_id: str, cwd: str) -> Session:
        """Open a session, or create it. The client picks the ids, and has no method that creates one."""
        try:
            return await self._open(session_id, cwd)
        except UnknownSession:
            return await self._runtime.create(cwd, session_id=session_id, model=self._model, effort=self._effort)

    async def _open(self, session_id: str, cwd: str) -> Session:
        async with self._runtime.opening(session_id, root_only=True, fallback_cwd=cwd) as session:
            await session.configure(model=self._model, effort=self._effort)
            return session


async def _report_if_never_started(renderer: HarnessRenderer, session_id: str, turn: Turn) -> None:
    """Send the events of a turn that failed before it started, or the client would wait for ever."""
    try:
        await turn.result()
    except Failure as failure:
        said = progress.Input(turn.item.content, turn.id, run=turn.id)
        for event in (said, progress.Error(failure.message, failure.reason), progress.Finished("error", Usage())):
            renderer.emit(session_id, event)


def _model(initialize: methods.Initialize, settings: Settings) -> str | None:
    """Return the model to use, or None for the configured one. That replaces the client's default if it has no key."""
    if initialize.provider in settings.providers:
        return f"{initialize.provider}/{initialize.model}"
    if initialize.provider != _DEFAULT_PROVIDER:
        known = ", ".join([_DEFAULT_PROVIDER, *settings.providers])
        raise Failure("unknown_provider", f"there is no provider {initialize.provider[:100]!r}; there are: {known}")
    return f"{_DEEPSEEK_PRESET}/{initialize.model}" if _DEEPSEEK_PRESET in settings.keys or not settings.model else None


def _effort(asked: str | None) -> Effort | None:
    if asked is not None and asked not in _EFFORTS:
        raise Failure(
            "invalid_input", f"there is no reasoning effort {asked[:100]!r}; there are: {', '.join(_EFFORTS)}"
        )
    return None if asked is None else _EFFORTS[asked]


def open_dialect(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    return _Harness(peer, assembly, msgspec.convert(params, methods.Initialize))
