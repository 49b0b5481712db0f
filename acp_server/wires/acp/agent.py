"""The methods that are the same in both versions of ACP, as calls on the runtime."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import msgspec

from acp_protocol.acp import common
from acp_protocol.acp.content import ContentBlock, McpServer
from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Done
from acp_protocol.values.messages import Content, text_of
from acp_protocol.values.sessions import ListSessions
from acp_runtime import Failure, Runtime, Session, require_directory
from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.ports.commands import CommandInfo
from acp_runtime.ports.options import McpConfig
from acp_server import __version__
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.wires.acp import options
from acp_server.wires.acp.auth import Auth
from acp_server.wires.acp.extension import Extension
from acp_server.wires.acp.renderer import CURSOR_PREFIX, Renderer
from acp_server.wires.acp.user import User
from acp_server.wires.inputs import mcp_configs, to_content

INFO = common.Implementation("acp-server", __version__)
SESSION_CAPABILITIES: JsonObject = {
    "delete": {},
    "fork": {},
    "title": {},
    "additionalDirectories": {},
    "systemPrompt": {"mode": {"override": {}}},
}


class ClientHandshake(msgspec.Struct, frozen=True, kw_only=True):
    """What a client said in `initialize`, in either version."""

    meta_holders: tuple[common.Extensible, ...]  # whose `_meta` may name the SDK's capabilities, and a tenant
    elicitation: common.ElicitationCapabilities | None
    terminal_auth: bool


class Agent(ABC):
    config_option: Callable[..., common.Select]
    cancel_ends_background_work: bool

    def __init__(
        self, peer: Peer, assembly: Assembly, client: ClientSetup, renderer: Renderer, handshake: ClientHandshake
    ) -> None:
        self._assembly, self._renderer = assembly, renderer
        user = self._user = User(peer, renderer)
        can_fill_forms = handshake.elicitation is not None and handshake.elicitation.form is not None
        answers = {"approval": user, "questions": user} if can_fill_forms else {"approval": user}
        self._extension = Extension(
            peer, assembly, msgspec.structs.replace(client, answers=answers), handshake.meta_holders
        )
        self._auth = Auth(
            assembly,
            offered=handshake.terminal_auth,
            needed=not {"model", "credentials"} & {*self._extension.capabilities},
        )
        self._user_approves = "approval" not in self._extension.capabilities
        renderer.on_error = self._auth.note_error
        self._in_order = KeyedLock()  # keeps a session's prompts in order, though some are slow to read
        self._arriving: dict[anyio.CancelScope, str] = {}
        self._asking_deferred = KeyedLock()

    def routes(self) -> Iterator[Route]:
        yield from self._own_routes()
        yield common.SESSION_CANCEL.to(self._cancel)
        yield common.SESSION_LIST.to(self._list)
        yield common.SESSION_CLOSE.to(self._close)
        yield common.SESSION_DELETE.to(self._delete)
        yield common.SESSION_SET_TITLE.to(self._set_title)
        yield common.SESSION_SET_CONFIG_OPTION.to(self._set_config_option)
        yield common.AUTH_STATUS.to(self._auth.status)
        yield from self._extension.routes()

    @abstractmethod
    def _own_routes(self) -> Iterator[Route]: ...

    @property
    def _runtime(self) -> Runtime:
        return self._assembly.runtime(self._extension.client)

    def _opened(self, session_id: str) -> Session | None:
        return self._assembly.running.opened(session_id) if self._assembly.running else None

    def _mcp_configs(self, servers: Sequence[McpServer]) -> list[McpConfig]:
        return mcp_configs(servers)

    async def _create(self, params: common.NewSession) -> Session:
        servers, chosen = self._mcp_configs(params.mcp_servers), _session_options(params)
        self._auth.admit(require_directory(params.cwd))
        return await self._runtime.create(params.cwd, mcp_servers=servers, **chosen)

    async def _fork(self, params: common.ForkSession) -> Session:
        servers, chosen, cursor = self._mcp_configs(params.mcp_servers), _session_options(params), params.cursor_id
        unknown_cursor = Failure("invalid_input", f"this session has no cursor {(cursor or '')[:100]!r}")
        if cursor is not None and not cursor.startswith(CURSOR_PREFIX):
            raise unknown_cursor
        turn = None if cursor is None else cursor.removeprefix(CURSOR_PREFIX)
        try:
            return await self._runtime.fork(
                params.session_id, turn, servers, root_only=True, cwd=require_directory(params.cwd), **chosen
            )
        except Failure as failure:
            raise unknown_cursor if failure.reason == "unknown_turn" else failure from None

    @asynccontextmanager
    async def _reopening(self, params: common.OpenSession, *, with_history: bool) -> AsyncIterator[Session]:
        servers, chosen = self._mcp_configs(params.mcp_servers), _session_options(params)
        async with self._runtime.opening(params.session_id, params.cwd, servers, root_only=True) as session:
            if any(getattr(session.options, name) != value for name, value in chosen.items()):
                await session.configure(**chosen)  # only if they differ, since another process may hold the session
            await self._renderer.reopen(self._runtime, session, params.cwd, with_history=with_history)
            yield session
        if self._user_approves:
            self._assembly.tasks.start_soon(self._ask_deferred, session.id)

    async def _ask_deferred(self, session_id: str) -> None:
        """Ask the user about the approvals that wait in a session. Any that gets no answer goes on waiting."""
        with suppress(Failure), self._cancellable_prompt(session_id):
            async with self._asking_deferred[session_id]:
                for request in await self._runtime.approvals(session_id):
                    assert request.approval_id
                    if answer := await self._user.decide(request):
                        await self._runtime.answer_approval(request.approval_id, answer)

    def _config_options(self, session: Session) -> tuple[common.Select, ...]:
        offered = options.selects(session)
        return tuple(self.config_option(*msgspec.structs.astuple(select), name) for name, select in offered.items())

    def _commands(self, session: Session) -> list[CommandInfo]:
        listed, notices = session.commands.available()
        if notices:
            self._after_response(lambda: session.notice_once(*notices))
        return listed

    def _after_response(self, send: Callable[[], None]) -> None:
        """Call `send` after the response of a handler that is about to return.

        That is queued before another task runs.
        """

        async def later() -> None:
            send()

        self._assembly.tasks.start_soon(later)

    @contextmanager
    def _cancellable_prompt(self, session_id: str) -> Iterator[None]:
        """Guard a prompt that is not yet a turn: cancelling or closing the session ends the block."""
        with anyio.CancelScope() as scope:
            self._arriving[scope] = session_id
            try:
                yield
            finally:
                del self._arriving[scope]

    def _cancel_arriving_prompts(self, session_id: str) -> None:
        for scope, owner in self._arriving.items():
            if owner == session_id:
                scope.cancel()

    async def _read_prompt(self, session: Session, prompt: Sequence[ContentBlock]) -> tuple[Content, ...]:
        self._auth.refresh()
        content = await to_content(prompt, session.notice)
        return *content, *await session.commands.expansion(prompt)

    def _cancel(self, params: common.AboutSession) -> None:
        view = self._renderer.view(params.session_id)
        if self._renderer.shows_children or not (view and view.parent):
            self._cancel_arriving_prompts(params.session_id)
            if runtime := self._assembly.running:
                runtime.cancel(params.session_id, background=self.cancel_ends_background_work)

    async def _list(self, params: ListSessions) -> common.Sessions:
        page = await self._runtime.list(params.cwd, params.cursor, with_empty=False)
        sessions = (
            common.ListedSession(each.session_id, each.cwd, each.updated_at, each.title) for each in page.sessions
        )
        return common.Sessions(tuple(sessions), page.next_cursor)

    async def _close(self, params: common.AboutSession) -> Done:
        return await self._end(params.session_id, self._runtime.close)

    async def _delete(self, params: common.AboutSession) -> Done:
        return await self._end(params.session_id, self._runtime.delete)

    async def _end(self, session_id: str, end: Callable[[str], Awaitable[None]]) -> Done:
        self._cancel_arriving_prompts(session_id)
        await end(session_id)
        self._renderer.forget(session_id)
        return Done()

    async def _set_title(self, params: common.SetTitle) -> common.TitleSet:
        return common.TitleSet(await self._runtime.rename(params.session_id, params.title))

    async def _set_config_option(self, params: common.SetConfigOption) -> common.ConfigOptions:
        session = await self._runtime.get(params.session_id)
        offered = options.selects(session)
        await session.configure(**options.change(offered, params.config_id, params.value))
        return common.ConfigOptions(self._config_options(session))


def _session_options(setup: common.Setup) -> dict[str, Any]:
    """Return a request's setup as fields of `SessionOptions`.

    A session keeps its system prompt unless given another.
    """
    chosen: dict[str, Any] = {"directories": tuple(map(require_directory, setup.additional_directories))}
    if prompt := setup.system_prompt:
        field = "extra_prompt" if prompt.mode == "append" else "system_prompt"
        chosen |= {"extra_prompt": None, "system_prompt": None, field: text_of(prompt.content)}
    return chosen
