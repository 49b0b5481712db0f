"""A plugin's function as a provider of subagents."""

from collections.abc import Awaitable, Callable
from functools import partial

from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.messages import Message, StopReason, text_of
from acp_protocol.values.subagents import ProviderCapabilities
from acp_runtime.core.context import Context
from acp_runtime.core.stop_conditions import StopConditions, answer_for_model
from acp_runtime.core.subagents.provider import SubagentProvider
from acp_runtime.core.turn import Turn


class Task(Value, frozen=True):
    """What a plugin's subagent is asked to do."""

    session_id: str  # the subagent's
    cwd: str  # for an isolated subagent, its copy of the files
    messages: tuple[Message, ...]  # its conversation so far
    output_schema: JsonObject | None = None

    @property
    def prompt(self) -> str:
        """The text of the latest message."""
        return text_of(getattr(self.messages[-1], "content", ()))


def function_provider(work: Callable[[Task], Awaitable[str]]) -> SubagentProvider:
    """Return a provider whose subagents report what `work` returns. No mode or tool filter can confine them."""
    capabilities = ProviderCapabilities(
        depth_limit=False, output_schema=True, tool_filter=False, send_message=True, resume=True
    )
    return SubagentProvider(capabilities=capabilities, open_driver=partial(_FunctionDriver, work), confined=False)


class _FunctionDriver:
    stays_open = False

    def __init__(self, work: Callable[[Task], Awaitable[str]], context: Context) -> None:
        self._work, self._context = work, context

    async def drive(self, turn: Turn) -> StopReason:
        context, conditions = self._context, StopConditions(self._context, turn)
        await conditions.announce()
        while True:
            await context.inbox.deliver(turn.id)
            messages = tuple(entry.message for entry in context.state.history.entries)
            async with context.changes.watching(turn.id):
                report = await self._work(Task(context.id, context.cwd, messages, turn.item.output_schema))
            await answer_for_model(context, await context.screen.text_or_placeholder(report, "tool"))
            if await conditions.reached():
                return "completed"

    async def reconfigured(self) -> None:
        """Do nothing, since no option applies to the function."""

    async def aclose(self) -> None:
        """Do nothing, since nothing is kept between turns."""
