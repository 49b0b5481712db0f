"""A turn's handle, and the checks that its input passes before it is stored."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content, Image, text_of
from acp_protocol.values.progress import TurnResult
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.screening import Blocked
from acp_runtime.log.events import Event
from acp_runtime.log.inbox import Item
from acp_runtime.ports.options import MAX_ATTEMPTS, Goal
from acp_runtime.toolkit.json_schema import Schema
from acp_runtime.toolkit.media import fitted


class Turn:
    """A queued or running turn, which its caller can cancel or wait for."""

    def __init__(self, item: Item, ledger: Ledger) -> None:
        self.item = item
        self.ledger = ledger
        self.scope = anyio.CancelScope()
        self.behind: set[str] = set()  # inbox items that were sent before its prompt, and go before it
        self.steerable = True  # until it has taken its last look at the inbox
        self.cut_short: list[Event] = []  # what was received of a reply that failed, to be logged with the turn's end
        self.structured: Any = None
        self.correcting_answer = False  # the model's last reply was a final answer that did not fit the schema
        self.check_goal: Callable[[], Awaitable[str]] | None = None  # returns what the model must hear, if it fails
        self.join_subagents: Callable[[], Awaitable[bool]] | None = None  # if it must not end while they work
        self._outcome = anyio.Future[TurnResult | Failure]()

    @property
    def id(self) -> str:
        return self.item.id

    def cancel(self) -> None:
        self.steerable = False
        self.scope.cancel()

    def settle(self, outcome: TurnResult | Failure) -> None:
        self._outcome.return_value = outcome

    async def settled(self) -> None:
        await self._outcome.wait()

    async def result(self) -> TurnResult:
        """Wait for the turn's result. Raises `Failure` only for a turn that never started."""
        outcome = await self._outcome
        if isinstance(outcome, Failure):
            raise outcome
        return outcome


async def screen_task(
    context: Context, content: tuple[Content, ...], output_schema: JsonObject | None
) -> tuple[Content, ...]:
    """Check a task and return its content as it may be stored. A schema cannot be redacted, so it must pass whole."""
    if not any(isinstance(part, Image) or part.text.strip() for part in content):
        raise Failure("invalid_input", "the message is empty")
    if output_schema is not None:
        Schema(output_schema, "the output schema")
        if not await context.screen.passes(encode(output_schema).decode(), "user"):
            raise Blocked("the output schema holds text that it does not pass")
    fitting = [await fitted(part) if isinstance(part, Image) else part for part in content]
    return await context.screen.content(tuple(fitting), "user")


async def require_valid_goal(context: Context, goal: Goal | None) -> None:
    """Check a goal before it is stored. A command cannot be redacted, so it must pass whole."""
    if goal is None:
        return
    if not goal.command.strip():
        raise Failure("invalid_input", "the goal's command is empty")
    if not 1 <= goal.attempts <= MAX_ATTEMPTS:
        raise Failure("invalid_input", f"there may be from 1 to {MAX_ATTEMPTS} attempts")
    if not await context.screen.passes(goal.command, "user"):
        raise Blocked("the goal's command holds text that it does not pass")


async def admit(context: Context, item: Item) -> Item:
    """Screen a message and run the prompt hooks. Return it as it may be stored, or raise `Blocked`."""
    content = await screen_task(context, item.content, item.output_schema)
    await require_valid_goal(context, item.overrides.goal)
    if context.options.lineage:
        return replace(item, content=content)
    message = None if item.joins and context.state.run else item.id
    if (hooks := await context.hooks.start_session(message)).halt is None:
        hooks = await context.hooks.fire("UserPromptSubmit", message, text=text_of(content))
    admitted_as = item.id if context.changes.end_admission(item.id) else None
    if hooks.decision == "deny" or hooks.halt is not None:
        why, context.hooks.halt = hooks.reason or context.hooks.halt, None
        raise Blocked(why, by="a hook")
    return replace(item, content=content, context=hooks.context, admitted_as=admitted_as)
