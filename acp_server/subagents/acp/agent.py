"""One running ACP agent, and the one session that we open in it."""

from typing import NamedTuple

import anyio

from acp_protocol.acp import common, updates, v1, v1_updates
from acp_protocol.lenient import read_leniently
from acp_protocol.methods import Notification, Request
from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content, Image, StopReason, Usage
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Quota
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.tools import DELEGATE
from acp_runtime.log import events
from acp_runtime.system.processes import GRACE_S
from acp_server import __version__
from acp_server.subagents.acp.connection import Connection
from acp_server.subagents.acp.launch import Launch
from acp_server.subagents.acp.messages import read_update, supports, to_usage
from acp_server.subagents.acp.modes import AgentModes
from acp_server.subagents.acp.permission import CANCELLED, Permissions
from acp_server.subagents.acp.transcript import Transcript

CANCEL_S = 1  # how long an agent has to answer a prompt that is cancelled

_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "completed",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_steps",
    "refusal": "refusal",
    "cancelled": "cancelled",
}


class _Listeners(NamedTuple):
    transcript: Transcript
    permissions: Permissions


class Agent:
    """An agent's process and session. It holds a share of `quota` from its start until `aclose`."""

    def __init__(self, context: Context, launch: Launch, quota: Quota) -> None:
        self._context, self._launch, self._quota = context, launch, quota
        self._share = quota.share() if context.depth < context.max_depth else 0
        self._initialized = read_leniently(v1.Initialized, {})
        self._modes: AgentModes | None = None
        self._listeners: _Listeners | None = None  # None during a replay, and between prompts
        self._usage = Usage()  # that has not been taken
        self.total_cost_usd: float | None = None
        self.cost_estimated = False
        routes = (
            Notification("session/update", JsonObject).to(self._on_update),
            Request("session/request_permission", JsonObject, JsonObject).to(self._on_permission_request),
        )
        environment = launch.environment(context, self._share)
        self.connection = Connection(launch, context.cwd, environment, routes, self._catch_up, context.tasks)
        quota.left -= self._share

    @property
    def resume_method(self) -> str | None:
        """The method with which a new process of this agent can continue the session, if it has one."""
        if supports(self._initialized, "sessionCapabilities", "resume"):
            return "session/resume"
        return "session/load" if supports(self._initialized, "loadSession") else None

    async def initialize(self) -> None:
        params = {
            "protocolVersion": 1,
            "clientCapabilities": {"session": {"tokenUsage": {}}},
            "clientInfo": {"name": "acp-server", "version": __version__},
            "_meta": {"tenant": self._launch.tenant},
        }
        self._initialized = read_leniently(v1.Initialized, await self.connection.ask_with_timeout("initialize", params))
        if (version := self._initialized.protocol_version) != 1:
            raise self.connection.failure("child_failed", f"does not speak version 1 of ACP (it named {version})")
        opened = await self._open_session()
        self._modes = AgentModes(self.connection, self._remote, opened.modes)
        if (mode := self._context.options.mode) != "full" and mode not in self._modes.offered:
            self._context.feed.notice(
                f"{self._launch.provider} has no `{mode}` mode: it decides for itself when to ask."
            )

    async def follow_mode(self) -> None:
        """Put the agent in the session's mode, or end it if it refuses."""
        try:
            if self._modes and self.connection.is_open:
                await self._modes.follow(self._context.options.mode)
        except Failure as failure:
            self.connection.abort(failure)

    async def prompt(self, content: tuple[Content, ...], transcript: Transcript) -> StopReason:
        """Send a prompt, and return why the agent stopped.

        On a cancel, tell the agent and log its updates briefly longer.
        """
        has_images = any(isinstance(part, Image) for part in content)
        if has_images and not supports(self._initialized, "promptCapabilities", "image"):
            raise Failure("unsupported_capability", f"{self._launch.provider} does not take images")
        await self.follow_mode()
        permissions = Permissions(self._context, transcript, self._launch.provider)
        outcome = anyio.Future[str | Failure]()
        self._listeners = _Listeners(transcript, permissions)
        self._context.tasks.start_soon(self._ask, content, outcome)
        try:
            answer = await outcome
        except anyio.get_cancelled_exc_class():
            self.connection.notify("session/cancel", {"sessionId": self._remote})
            permissions.withdraw()
            with anyio.move_on_after(self._cancel_timeout_s, shield=True):
                await outcome.wait()
            raise
        finally:
            permissions.withdraw()
            self._listeners = None
        if isinstance(answer, Failure):
            raise answer
        if answer not in _STOP_REASONS:
            raise self.connection.failure("child_failed", f"stopped for an unknown reason: {answer[:100]!r}")
        return _STOP_REASONS[answer]

    def take_usage(self) -> Usage:
        """Return the tokens that the agent has reported since the last call."""
        usage, self._usage = self._usage, Usage()
        return usage

    async def aclose(self) -> None:
        await self.connection.aclose()
        self._quota.left += self._share
        self._share = 0

    @property
    def _remote(self) -> str:
        assert self._context.state.remote
        return self._context.state.remote

    @property
    def _is_acp_server(self) -> bool:
        """Whether the agent advertises our extension, and so obeys the subagent limits that it inherits."""
        return supports(self._initialized, "_meta", common.SDK_EXTENSION)

    @property
    def _cancel_timeout_s(self) -> float:
        """How long to wait after a cancel.

        An acp-server needs time to end its own agents, which would otherwise outlive it.
        """
        levels = self._context.max_depth - self._context.depth if self._is_acp_server else 0
        return CANCEL_S + levels * (CANCEL_S + 3 * GRACE_S)

    async def _open_session(self) -> v1.SessionCreated:
        context, ask = self._context, self.connection.ask_with_timeout
        params: JsonObject = {"cwd": context.where.roots()[0], "mcpServers": []}
        if context.options.directories and supports(self._initialized, "sessionCapabilities", "additionalDirectories"):
            params["additionalDirectories"] = context.options.directories
        if context.state.remote:
            if self.resume_method is None:
                why = "cannot resume a session, and the process that held this one has ended: start a new subagent"
                raise Failure("child_lost", f"{self._launch.provider} {why}")
            return read_leniently(
                v1.SessionCreated, await ask(self.resume_method, params | {"sessionId": self._remote})
            )
        opened = read_leniently(v1.SessionCreated, await ask("session/new", params))
        if not opened.session_id:
            raise self.connection.failure("child_failed", "answered session/new without a sessionId")
        await context.journal.record(events.Attached(opened.session_id))
        return opened

    async def _ask(self, content: tuple[Content, ...], outcome: anyio.Future[str | Failure]) -> None:
        try:
            given = await self.connection.ask("session/prompt", {"sessionId": self._remote, "prompt": content})
        except Failure as failure:
            outcome.return_value = failure
        else:
            answer = read_leniently(v1.Prompted, given)
            if not self._usage.total:  # an agent may report the same tokens in both ways
                self._usage = to_usage(answer.usage)
            outcome.return_value = answer.stop_reason

    def _on_update(self, params: JsonObject) -> None:
        notification = read_leniently(common.SessionNotification, params)
        if notification.session_id != self._context.state.remote:
            return
        update = read_update(notification.update)
        if isinstance(update, v1_updates.CurrentModeUpdate):
            if self._modes and self._modes.must_reset(update.current_mode_id, self._context.options.mode):
                self._context.tasks.start_soon(self.follow_mode)
        elif isinstance(update, updates.TokenUsage):
            self._usage += to_usage(update.usage)
        elif isinstance(update, updates.UsageUpdate):
            if update.cost and update.cost.currency == "USD":
                self.total_cost_usd = update.cost.amount
                self.cost_estimated = update.cost.extra("costEstimated") is True
        elif update and self._listeners:
            self._listeners.transcript.add(update)
            if isinstance(update, v1_updates.ToolCall) and self._may_delegate(update):
                self._share = 0  # we cannot see how much of it is used further down, so none is given back

    def _may_delegate(self, call: v1_updates.ToolCall) -> bool:
        """Return whether a call may use the agent's share. Only an acp-server's subagent tools do."""
        return self._is_acp_server and (call.name or DELEGATE).startswith(DELEGATE)

    async def _on_permission_request(self, params: JsonObject) -> JsonObject:
        if self._listeners is None:
            return CANCELLED
        return await self._listeners.permissions.answer(read_leniently(v1.RequestPermission, params))

    async def _catch_up(self) -> None:
        if self._listeners:
            await self._listeners.transcript.catch_up()
            await self._context.feed.drain()
