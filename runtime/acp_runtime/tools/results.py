"""From what a tool returned to what the log and the model get."""

from contextlib import suppress

from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.capabilities import Classify, Verdict
from acp_protocol.values.messages import Text, text_of
from acp_protocol.values.tools import ToolView
from acp_runtime.context import Context
from acp_runtime.defaults.outcome import by_error_flag
from acp_runtime.failure import Failure
from acp_runtime.log.events import CallClosed, CallOpened
from acp_runtime.screening import WITHHELD, Blocked
from acp_runtime.tools.artifacts import offload
from acp_runtime.tools.changes import FileChange
from acp_runtime.tools.port import ToolResult

_UNSCREENED = Text("The call ended, but its output is withheld: it was cancelled while being screened.")


def unscreened(closed: CallClosed, result: ToolResult) -> CallClosed:
    """All that can be logged of a result before the gate has seen it."""
    changes = tuple(change.without_text() for change in result.changes)
    seen = result.seen if changes else {}  # the model knows what it wrote, but a read counts only once it is shown
    return replace(
        closed, content=(_UNSCREENED,), exit_code=result.exit_code, changes=changes, plan=result.plan, seen=seen
    )


async def screened(session: Context, closed: CallClosed, result: ToolResult) -> CallClosed:
    # Screened before it is cut, since a cut through a secret would hide it from the gate.
    try:
        text = await offload(session, await session.screen.text(result.text, "tool"))
        closed = replace(closed, seen=result.seen)
    except Blocked:
        text = WITHHELD
    diffs = []
    for diff in result.diffs:
        with suppress(Blocked):
            diffs.append(await session.screen.diff(diff))
    changes = tuple([await _storable(session, change) for change in result.changes])
    return replace(closed, content=(Text(text), *result.images), diffs=tuple(diffs), changes=changes)


async def screened_call(session: Context, opened: CallOpened) -> CallOpened:
    """For a call that the client makes. The model's own cannot hold what it was never shown."""
    if await session.screen.passes(encode(opened.arguments).decode(), "user"):
        return opened
    return replace(opened, arguments={}, view=ToolView(f"{opened.tool} (its arguments are withheld)", opened.view.kind))


async def classify(session: Context, tool: str, closed: CallClosed) -> Verdict:
    success = closed.outcome == "success"
    try:
        request = Classify(*session.about, tool, success, text_of(closed.content))
        return (await session.host.outcome.classify(request)).outcome
    except Failure:
        return by_error_flag(success)


async def _storable(session: Context, change: FileChange) -> FileChange:
    return change if await session.screen.passes(change.removed_text, "diff") else change.without_text()
