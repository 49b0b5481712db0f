"""ACP version 1, in which a prompt is answered when its turn has ended."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import cast

import anyio
import msgspec

from acp_protocol.acp import common, v1, v1_updates
from acp_protocol.errors import RpcError
from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject, traceparent_of
from acp_protocol.values.capabilities import Done
from acp_runtime import BuiltinCall, Failure, Runtime, Session, Turn
from acp_runtime.base.errors import Reason
from acp_runtime.base.ids import new_id
from acp_runtime.ports.commands import CommandInfo
from acp_runtime.ports.tool import SessionEnvironment
from acp_runtime.ports.workspace import Workspace
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.editor.files import BufferState
from acp_server.settings.settings import Settings
from acp_server.wires.acp import auth
from acp_server.wires.acp.agent import INFO, SESSION_CAPABILITIES, Agent, ClientHandshake
from acp_server.wires.acp.extension import ADVERTISEMENT
from acp_server.wires.acp.options import MODES
from acp_server.wires.acp.renderer import Renderer, tokens_used
from acp_server.wires.acp.v1_render import V1Renderer
from acp_server.wires.acp.view import STOP_REASONS
from acp_server.wires.dialect import Dialect, error_code
lazy from acp_server.editor.workspace import EditorWorkspace, LocalWorkspace

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, **SESSION_CAPABILITIES},
    "auth": {"status": {}, "logout": {}},
    "_meta": ADVERTISEMENT,
}
_MODES = tuple(v1.SessionMode(mode.value, mode.name, mode.description) for mode in MODES)
_PAUSES_AFTER_LOAD_S = 0.5, 2, 5  # a long session on a busy machine takes seconds to draw
_OLD_TERMINAL_AUTH = "terminal-auth"  # the key in `_meta` that came before `auth.terminal`; the registry checks by it


def open_agent(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    return AcpV1(peer, assembly, msgspec.convert(params, v1.Initialize))


class AcpV1(Agent):
    config_option = v1.ConfigOption
    cancel_ends_background_work = True

    def __init__(self, peer: Peer, assembly: Assembly, initialize: v1.Initialize) -> None:
        capabilities = initialize.client_capabilities or v1.ClientCapabilities()
        self._capabilities = capabilities
        self._is_zed = initialize.client_info is not None and initialize.client_info.name.lower() == "zed"
        renderer = V1Renderer(peer, self._opened, self._config_options, capabilities)
        renderer.on_commands_changed = lambda session: self._list_commands(session.id, self._commands(session))
        offers_workspace = capabilities.terminal or capabilities.fs not in (None, v1.FileCapabilities())
        wrap = partial(_editor_workspace, peer, renderer, capabilities, BufferState()) if offers_workspace else None
        terminal_auth = bool(
            (capabilities.auth and capabilities.auth.terminal) or capabilities.extra(_OLD_TERMINAL_AUTH)
        )
        handshake = ClientHandshake(
            meta_holders=(initialize, capabilities), elicitation=capabilities.elicitation, terminal_auth=terminal_auth
        )
        super().__init__(peer, assembly, ClientSetup(renderer, {}, wrap_workspace=wrap), renderer, handshake)

    def greeting(self) -> v1.Initialized:
        method: JsonObject = {"id": auth.METHOD_ID, **auth.METHOD}
        if self._capabilities.auth and self._capabilities.auth.terminal:
            method |= auth.IN_TERMINAL
        if self._capabilities.extra(_OLD_TERMINAL_AUTH):
            command = {"command": sys.executable, "args": ["-P", "-m", "acp_server", "login"], "label": method["name"]}
            method["_meta"] = {_OLD_TERMINAL_AUTH: command}
        return v1.Initialized(1, _CAPABILITIES, (method,) if self._auth.offered else (), INFO)

    def _own_routes(self) -> Iterator[Route]:
        yield v1.SESSION_NEW.to(self._new)
        yield v1.SESSION_PROMPT.to(self._prompt)
        yield v1.SESSION_LOAD.to(partial(self._reopen, with_history=True))
        yield v1.SESSION_RESUME.to(partial(self._reopen, with_history=False))
        yield v1.SESSION_FORK.to(self._fork_session)
        yield v1.SESSION_SET_MODE.to(self._set_mode)
        yield v1.AUTHENTICATE.to(self._auth.login)
        yield v1.LOGOUT.to(self._auth.logout)

    async def _new(self, params: common.NewSession) -> v1.SessionCreated:
        return self._created(await self._create(params))

    async def _fork_session(self, params: common.ForkSession) -> v1.SessionCreated:
        return self._created(await self._fork(params))

    def _created(self, session: Session) -> v1.SessionCreated:
        self._after_response(partial(self._list_commands, session.id, self._commands(session)))
        return v1.SessionCreated(session.id, v1.Modes(session.options.mode, _MODES), self._config_options(session))

    async def _reopen(self, params: common.OpenSession, *, with_history: bool) -> v1.SessionOpened:
        async with self._reopening(params, with_history=with_history) as session:
            commands = self._commands(session)
            self._list_commands(session.id, commands)
            if with_history:
                self._assembly.tasks.start_soon(self._list_commands_again, session.id, commands)
            return v1.SessionOpened(v1.Modes(session.options.mode, _MODES), self._config_options(session))

    async def _list_commands_again(self, session_id: str, listed: list[CommandInfo]) -> None:
        """Repeat the list after a pause, since Zed drops one that comes before it has drawn a loaded session."""
        for pause in _PAUSES_AFTER_LOAD_S if self._is_zed else _PAUSES_AFTER_LOAD_S[:1]:
            await anyio.sleep(pause)
            if self._opened(session_id):
                self._list_commands(session_id, listed)

    def _list_commands(self, session_id: str, listed: list[CommandInfo]) -> None:
        shown = (
            v1_updates.Command(each.name, each.description, {"hint": each.hint} if each.hint else None)
            for each in listed
        )
        self._renderer.send(session_id, v1_updates.AvailableCommandsUpdate(tuple(shown)))

    async def _set_mode(self, params: v1.SetMode) -> Done:
        await self._set_config_option(common.SetConfigOption(params.session_id, "mode", params.mode_id))
        return Done()

    async def _prompt(self, params: v1.Prompt) -> v1.Prompted:
        try:
            return await self._run_prompt(params)
        except Failure as failure:
            # Zed prints an error's data as JSON. ACP requires it only for an unknown session.
            if self._is_zed and failure.reason != "unknown_session":
                raise RpcError(error_code(failure.reason), failure.message) from None
            raise

    async def _run_prompt(self, params: v1.Prompt) -> v1.Prompted:
        turn = None
        with self._cancellable_prompt(params.session_id):
            session = await self._runtime.get(params.session_id)
            async with self._in_order[session.id]:
                if command := BuiltinCall.parse(params.prompt):
                    await session.settled()
                    completed = await session.commands.run(command, new_id("input"))
                    return v1.Prompted("end_turn" if completed else "cancelled")
                content = await self._read_prompt(session, params.prompt)
                turn = await session.prompt(content, traceparent=traceparent_of(params.meta))
        return await _outcome(turn, self._runtime, self._renderer) if turn else v1.Prompted("cancelled")


async def _outcome(turn: Turn, runtime: Runtime, renderer: Renderer) -> v1.Prompted:
    try:
        result = await turn.result()
    except anyio.get_cancelled_exc_class():  # the turn's last updates must still come before the response
        if runtime.is_detached:  # the client has left, and has not cancelled
            raise
        turn.cancel()
        with anyio.CancelScope(shield=True):
            result = await turn.result()
    if result.error and result.stop_reason == "error":
        raise Failure(cast(Reason, result.error.reason), result.error.message)
    usage = None if renderer.shows_token_usage else tokens_used(result.usage)
    return v1.Prompted(STOP_REASONS[result.stop_reason], usage)


def _editor_workspace(
    peer: Peer,
    renderer: V1Renderer,
    capabilities: v1.ClientCapabilities,
    buffers: BufferState,
    local: LocalWorkspace,
    site: SessionEnvironment,
    settings: Settings,
) -> Workspace:
    def roots() -> tuple[str, ...]:
        """Return the session's directories. The editor may know the first by another path."""
        view = renderer.view(site.root_id)
        return (view.cwd, *site.roots()) if view else site.roots()

    files, environment = capabilities.fs or v1.FileCapabilities(), settings.command_environment
    return EditorWorkspace(
        peer,
        site.session_id if renderer.shows_children else site.root_id,
        local,
        site.tasks,
        buffers,
        roots=roots,
        environment=environment,
        key_variables=settings.key_variables | (os.environ.keys() - environment.keys()),
        on_terminal=partial(renderer.embed_terminal, site.session_id),
        read=files.read_text_file,
        write=files.write_text_file,
        terminal=capabilities.terminal and renderer.terminals is None,
    )
