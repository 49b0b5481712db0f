"""One running agent, with the one session that we have in it."""

import anyio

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
from acp_server.subagents.acp import messages
from acp_server.subagents.acp.connection import Connection
from acp_server.subagents.acp.launch import Launch
from acp_server.subagents.acp.messages import salvage
from acp_server.subagents.acp.modes import AgentModes
from acp_server.subagents.acp.permission import UNANSWERED, Permissions
from acp_server.subagents.acp.transcript import Transcript

CANCEL_S = 1  # how long an agent has to answer a prompt that is cancelled

_OUR_NAME = "acp-server"
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "completed",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_steps",
    "refusal": "refusal",
    "cancelled": "cancelled",
}


class Agent:
    """It holds a share of `quota` from its start until `aclose`."""

    def __init__(self, context: Context, launch: Launch, quota: Quota) -> None:
        self._context, self._launch, self._quota = context, launch, quota
        self._share = quota.share() if context.depth < context.max_depth else 0
        self._greeting = messages.Greeting()
        self._modes: AgentModes | None = None
        self._listeners: tuple[Transcript, Permissions] | None = None  # a replay, or talk between prompts, has none
        self.usage = Usage()  # for the latest prompt
        self.total_cost_usd: float | None = None
        self.cost_estimated = False
        routes = (
            Notification("session/update", JsonObject).to(self._hear),
            Request("session/request_permission", JsonObject, JsonObject).to(self._permit),
        )
        environment = launch.environment(context, self._share)
        self.connection = Connection(launch, context.cwd, environment, routes, self._catch_up, context.tasks)
        quota.left -= self._share

    @property
    def reopening(self) -> str | None:
        """The method by which another process of this agent could take up the session."""
        if self._greeting.offers("sessionCapabilities", "resume"):
            return "session/resume"
        return "session/load" if self._greeting.offers("loadSession") else None

    async def shake_hands(self) -> None:
        hello = {
            "protocolVersion": 1,
            "clientCapabilities": {},
            "clientInfo": {"name": _OUR_NAME, "version": __version__},
            "_meta": {"tenant": self._launch.tenant},
        }
        self._greeting = salvage(messages.Greeting, await self.connection.ask_briefly("initialize", hello))
        if (version := self._greeting.protocol_version) != 1:
            raise self.connection.failure("child_failed", f"does not speak version 1 of ACP (it named {version})")
        opened = await self._open_session()
        self._modes = AgentModes(self.connection, self._remote, salvage(messages.Modes, opened.modes))
        if (mode := self._context.options.mode) != "full" and mode not in self._modes.offered:
            self._context.feed.notice(
                f"{self._launch.provider} has no `{mode}` mode: it decides for itself when to ask."
            )

    async def follow_mode(self) -> None:
        """An agent that will not be held to the mode is ended."""
        try:
            if self._modes and self.connection.is_open:
                await self._modes.follow(self._context.options.mode)
        except Failure as failure:
            self.connection.abort(failure)

    async def prompt(self, content: tuple[Content, ...], transcript: Transcript) -> StopReason:
        """If this is cancelled, the agent is told, and heard for a moment longer."""
        self.usage = Usage()
        if any(isinstance(part, Image) for part in content) and not self._greeting.offers(
            "promptCapabilities", "image"
        ):
            raise Failure("unsupported_capability", f"{self._launch.provider} does not take images")
        await self.follow_mode()
        permissions, outcome = (
            Permissions(self._context, transcript, self._launch.provider),
            anyio.Future[str | Failure](),
        )
        self._listeners = transcript, permissions
        self._context.tasks.start_soon(self._ask, content, outcome)
        try:
            answer = await outcome
        except anyio.get_cancelled_exc_class():
            self.connection.notify("session/cancel", {"sessionId": self._remote})
            permissions.withdraw()
            with anyio.move_on_after(self._patience_s, shield=True):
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

    async def aclose(self) -> None:
        await self.connection.aclose()
        self._quota.left += self._share
        self._share = 0

    @property
    def _remote(self) -> str:
        assert self._context.state.remote
        return self._context.state.remote

    @property
    def _is_one_of_us(self) -> bool:
        return salvage(messages.Named, self._greeting.agent_info).name == _OUR_NAME

    @property
    def _patience_s(self) -> float:
        """An acp-server gets the time to end stubborn agents of its own, which would outlive it if it were killed."""
        levels = self._context.max_depth - self._context.depth if self._is_one_of_us else 0
        return CANCEL_S + levels * (CANCEL_S + 3 * GRACE_S)

    async def _open_session(self) -> messages.Opened:
        context, ask = self._context, self.connection.ask_briefly
        params: JsonObject = {"cwd": context.options.cwd, "mcpServers": []}
        if context.options.directories and self._greeting.offers("sessionCapabilities", "additionalDirectories"):
            params["additionalDirectories"] = context.options.directories
        if context.state.remote:
            if self.reopening is None:
                why = "cannot resume a session, and the process that held this one has ended: start a new subagent"
                raise Failure("child_lost", f"{self._launch.provider} {why}")
            return salvage(messages.Opened, await ask(self.reopening, params | {"sessionId": self._remote}))
        opened = salvage(messages.Opened, await ask("session/new", params))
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
            answer = salvage(messages.Answer, given)
            self.usage = salvage(messages.TokensUsed, answer.usage).as_usage()
            outcome.return_value = answer.stop_reason

    def _hear(self, params: JsonObject) -> None:
        about = salvage(messages.FromAgent, params)
        if about.session_id != self._context.state.remote:
            return
        update = salvage(messages.Update, about.update)
        if update.session_update == "current_mode_update":
            if self._modes and self._modes.strayed(update.current_mode_id, self._context.options.mode):
                self._context.tasks.start_soon(self.follow_mode)
        elif update.session_update == "usage_update":
            if (cost := salvage(messages.Cost, update.cost)).currency == "USD":
                self.total_cost_usd = cost.amount
                self.cost_estimated = cost.meta.get("costEstimated") is True
        elif self._listeners:
            self._listeners[0].hear(about.update)
            if update.session_update == "tool_call" and self._may_delegate(salvage(messages.CallReport, about.update)):
                self._share = 0  # we cannot see how much of it goes to the levels below, so none comes back

    def _may_delegate(self, call: messages.CallReport) -> bool:
        """Only an acp-server spends its share, and only through the tools that start or message a subagent."""
        return self._is_one_of_us and (call.name or DELEGATE).startswith(DELEGATE)

    async def _permit(self, params: JsonObject) -> JsonObject:
        return await self._listeners[1].answer(salvage(messages.FromAgent, params)) if self._listeners else UNANSWERED

    async def _catch_up(self) -> None:
        if self._listeners:
            await self._listeners[0].catch_up()
            await self._context.feed.drain()
