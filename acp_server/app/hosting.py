"""What holds for anyone who gives the runtime tools and capabilities, whether a client or a plugin."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from acp_protocol.sdk import host
from acp_protocol.sdk.methods import ToolOutcome
from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import ToolSpec
from acp_runtime.base.errors import Failure
from acp_runtime.ports.tool import ToolContext, ToolResult
from acp_runtime.toolkit.media import checked_image
from acp_server.settings.schema import LimitSettings

_WAITS_FOR_A_PERSON = "host/approval/request", "host/questions/ask"
_TAKES_LONG = "host/budget/acquire", host.TOOL_CALL.name, host.MODEL_COMPLETE.name


@contextmanager
def within_time(method: str, limits: LimitSettings, who: str) -> Iterator[None]:
    """Give the block the time that a request has for its answer, and then raise `host_timeout`."""
    seconds = limits.host_work_timeout_s if method in _TAKES_LONG else limits.host_timeout_s
    with anyio.move_on_after(None if method in _WAITS_FOR_A_PERSON else seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise Failure("host_timeout", f"{method} timed out: {who} did not answer within {seconds:g} s")


async def call_host_tool(
    ask: Callable[[host.CallHostTool], Awaitable[ToolOutcome]],
    owner: str | None,
    tool: ToolSpec,
    arguments: JsonObject,
    context: ToolContext,
) -> ToolResult:
    """Have a host run a tool. `owner` is the session on which it was registered, unless every session has it."""
    session = context.session_id
    try:
        outcome = await ask(
            host.CallHostTool(session, context.agent, context.call, tool.name, arguments, owner or session)
        )
        images = tuple(checked_image(each.data, each.mime_type, "The tool's image") for each in outcome.images)
    except Failure as failure:
        return ToolResult(failure.message, "timeout" if failure.reason == "host_timeout" else "failure")
    return ToolResult(outcome.output, "success" if outcome.success else "failure", images)
