"""ACP version 2, in which a prompt is answered as soon as it is part of the conversation."""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import anyio
import msgspec
from anyio.abc import TaskStatus

from acp_protocol import errors
from acp_protocol.acp import common, v2
from acp_protocol.acp.content import McpServer
from acp_protocol.acp.v2_updates import AvailableCommandsUpdate
from acp_protocol.errors import RpcError
from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject, traceparent_of
from acp_protocol.values.capabilities import Done
from acp_runtime import BuiltinCall, Failure, Session
from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.base.ids import new_id
from acp_runtime.ports.options import McpConfig
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.wires.acp import auth
from acp_server.wires.acp.agent import INFO, SESSION_CAPABILITIES, Agent, ClientHandshake
from acp_server.wires.acp.extension import ADVERTISEMENT
from acp_server.wires.acp.v2_render import TERMINAL_PREFIX, V2Renderer
from acp_server.wires.dialect import Dialect

_CAPABILITIES = {
    "session": {
        "prompt": {"image": {}, "embeddedContext": {}},
        "mcp": {"stdio": {}, "http": {}},
        **SESSION_CAPABILITIES,
    },
    "auth": {"status": {}},
    "_meta": ADVERTISEMENT,
}


def open_agent(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    try:
        initialize = msgspec.convert(params, v2.Initialize)
    except msgspec.ValidationError:
        if params["protocolVersion"] == 2:
            raise
        initialize = msgspec.convert(params | {"capabilities": None}, v2.Initialize)  # a later version may change them
    return AcpV2(peer, assembly, initialize)


class AcpV2(Agent):
    config_option = v2.ConfigOption
    cancel_ends_background_work = False

    def __init__(self, peer: Peer, assembly: Assembly, initialize: v2.Initialize) -> None:
        capabilities = initialize.capabilities or v2.ClientCapabilities()
        renderer = V2Renderer(peer, self._opened, self._config_options)
        terminal_auth = capabilities.auth is not None and capabilities.auth.terminal is not None
        handshake = ClientHandshake(
            meta_holders=(initialize, capabilities), elicitation=capabilities.elicitation, terminal_auth=terminal_auth
        )
        super().__init__(peer, assembly, ClientSetup(renderer, {}), renderer, handshake)
        renderer.on_commands_changed = self._list_commands
        self._same_key = KeyedLock()
        self._command_keys: dict[str, dict[str, str]] = {}  # by session; built-in commands are not stored

    def greeting(self) -> v2.Initialized:
        method = {"methodId": auth.METHOD_ID, **auth.METHOD, **auth.IN_TERMINAL}
        return v2.Initialized(2, INFO, _CAPABILITIES, (method,) if self._auth.offered else ())

    def _own_routes(self) -> Iterator[Route]:
        yield v2.SESSION_NEW.to(self._new)
        yield v2.SESSION_PROMPT.to(self._prompt)
        yield v2.SESSION_RESUME.to(self._resume)
        yield v2.SESSION_FORK.to(self._fork_session)
        yield v2.TOOL_CALL_CANCEL.to(self._cancel_call)
        yield v2.TERMINAL_CANCEL.to(self._cancel_terminal)
        if self._auth.offered:
            yield v2.LOGIN.to(self._auth.login)
            yield v2.LOGOUT.to(self._auth.logout)

    def _mcp_configs(self, servers: Sequence[McpServer]) -> list[McpConfig]:
        configs, names = super()._mcp_configs(servers), set()
        for config in configs:
            if config.sse:
                raise Failure("invalid_input", f'MCP server {config.name!r} has "type": "sse", which ACP 2 has dropped')
            if config.name in names:
                raise Failure("invalid_input", f"two MCP servers are called {config.name!r}")
            if config.command and not os.path.isabs(config.command[0]):
                raise Failure("invalid_input", f"the command of MCP server {config.name!r} is not an absolute path")
            names.add(config.name)
        return configs

    async def _new(self, params: common.NewSession) -> v2.SessionCreated:
        return self._created(await self._create(params))

    async def _fork_session(self, params: common.ForkSession) -> v2.SessionCreated:
        return self._created(await self._fork(params))

    def _created(self, session: Session) -> v2.SessionCreated:
        return v2.SessionCreated(self._config_options(session), self._available(session), session.id)

    async def _resume(self, params: v2.ResumeSession) -> v2.SessionOpened:
        async with self._reopening(params, with_history=params.replay_from is not None) as session:
            return v2.SessionOpened(self._config_options(session), self._available(session))

    def _list_commands(self, session: Session) -> None:
        self._renderer.send(session.id, AvailableCommandsUpdate(self._available(session)))

    def _available(self, session: Session) -> tuple[v2.Command, ...]:
        return tuple(
            v2.Command(each.name, each.description, {"type": "text", "hint": each.hint} if each.hint else None)
            for each in self._commands(session)
        )

    async def _prompt(self, params: v2.Prompt) -> v2.Prompted:
        with self._cancellable_prompt(params.session_id):
            session, key = await self._runtime.get(params.session_id), params.idempotency_key
            if key is None:
                return v2.Prompted(await self._insert(session, params))
            async with self._same_key[f"{session.id} {key}"]:
                known = await session.message_with_key(key) or self._command_keys.get(session.id, {}).get(key)
                return v2.Prompted(known or await self._insert(session, params))
        raise RpcError(errors.REQUEST_CANCELLED, "the prompt was cancelled before it joined the conversation")

    async def _insert(self, session: Session, params: v2.Prompt) -> str:
        key = params.idempotency_key
        if (command := BuiltinCall.parse(params.prompt)) is None:
            read = partial(self._read_prompt, session, params.prompt)
            return await session.insert(read, key, traceparent_of(params.meta), self._in_order[session.id])
        message = new_id("input")
        await self._assembly.tasks.start(self._run_command, session, command, message)
        if key is not None:
            self._command_keys.setdefault(session.id, {})[key] = message
        return message

    async def _run_command(
        self, session: Session, command: BuiltinCall, message: str, task_status: TaskStatus[None]
    ) -> None:
        async with self._in_order[session.id]:
            await session.settled()
            await anyio.lowlevel.checkpoint_if_cancelled()
            task_status.started()
            with suppress(Failure):  # the state update reports it
                await session.commands.run(command, message)

    async def _end(self, session_id: str, end: Callable[[str], Awaitable[None]]) -> Done:
        self._command_keys.pop(session_id, None)
        return await super()._end(session_id, end)

    async def _cancel_call(self, params: v2.CancelToolCall) -> Done:
        session = await self._runtime.get(params.session_id)
        return _require_running(session.cancel_call(params.tool_call_id), "tool call", params.tool_call_id)

    async def _cancel_terminal(self, params: v2.CancelTerminal) -> Done:
        session, terminal = await self._runtime.get(params.session_id), params.terminal_id
        if terminal.startswith(TERMINAL_PREFIX):
            return _require_running(session.cancel_call(terminal.removeprefix(TERMINAL_PREFIX)), "terminal", terminal)
        return _require_running(session.cancel_job(terminal), "terminal", terminal)


def _require_running(was_running: bool, what: str, which: str) -> Done:
    if not was_running:
        raise Failure("invalid_input", f"no {what} {which[:100]!r} is running in this session")
    return Done()
