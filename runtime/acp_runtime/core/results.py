"""Turning what a tool returned into what the log and the model get. A large result is stored as an artifact."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.capabilities import Classify, Verdict
from acp_protocol.values.messages import Text, text_of
from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.output import BODY_BYTES, MAX_OUTPUT_BYTES, head, tail
from acp_runtime.core.context import Context
from acp_runtime.core.screening import WITHHELD, Blocked
from acp_runtime.log.events import CallClosed, CallOpened
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import FileChange
from acp_runtime.toolkit.typed import TypedTool

READ_ARTIFACT = "read_artifact"

_HEAD_BYTES = 8 * 1024
_TAIL_BYTES = 16 * 1024  # errors and summaries come last


_UNSCREENED = Text("The call ended, but its output is withheld: it was cancelled while being screened.")


def unscreened(closed: CallClosed, result: ToolResult) -> CallClosed:
    """All that can be logged of a result before the gate has seen it."""
    changes = tuple(change.without_text() for change in result.changes)
    seen = result.seen if changes else {}  # the model knows what it wrote, but a read counts only once it is shown
    return replace(
        closed, content=(_UNSCREENED,), exit_code=result.exit_code, changes=changes, plan=result.plan, seen=seen
    )


async def screened(context: Context, closed: CallClosed, result: ToolResult) -> CallClosed:
    # Screened before it is cut, since a cut through a secret would hide it from the gate.
    try:
        text = await offload(context, await context.screen.text(result.text, "tool"))
        closed = replace(closed, seen=result.seen)
    except Blocked:
        text = WITHHELD
    diffs = []
    for diff in result.diffs:
        with suppress(Blocked):
            diffs.append(await context.screen.diff(diff))
    changes = tuple([await _storable(context, change) for change in result.changes])
    return replace(closed, content=(Text(text), *result.images), diffs=tuple(diffs), changes=changes)


async def screened_call(context: Context, opened: CallOpened) -> CallOpened:
    """For a call that the client makes. The model's own cannot hold what it was never shown."""
    if await context.screen.passes(encode(opened.arguments).decode(), "user"):
        return opened
    return replace(opened, arguments={}, view=ToolView(f"{opened.tool} (its arguments are withheld)", opened.view.kind))


async def classify(context: Context, tool: str, closed: CallClosed) -> Verdict:
    success = closed.outcome == "success"
    try:
        request = Classify(*context.about, tool, success, text_of(closed.content))
        return (await context.host.outcome.classify(request)).outcome
    except Failure:
        return "success" if success else "retryable"


async def _storable(context: Context, change: FileChange) -> FileChange:
    return change if await context.screen.passes(change.removed_text, "diff") else change.without_text()


class ReadArtifact(Struct):
    id: str
    offset: Annotated[int, Meta(ge=0, description="In bytes")] = 0


async def offload(context: Context, text: str) -> str:
    """The text, which has been screened, or as much of it as the model should see at once."""
    if len(data := text.encode()) <= MAX_OUTPUT_BYTES:
        return text
    name, start = new_call_id(), head(text, _HEAD_BYTES)
    await context.journal.stored.put_artifact(name, data)
    how = f'The rest is at {READ_ARTIFACT}(id="{name}", offset={len(start.encode())}).'
    if not (context.state.config or context.options).tool_filter.admits(READ_ARTIFACT):
        how = "To see the rest, ask for less at a time."
    return f"{start}\n[Cut from {len(data)} bytes. {how}]\n{tail(text, _TAIL_BYTES)}"


def read_artifact(context: Context) -> Tool:
    def prepare(asked: ReadArtifact, _: ToolContext) -> Action:
        async def run() -> ToolResult:
            if (data := await context.journal.stored.artifact(asked.id)) is None:
                raise ToolError(f"This session has no artifact {asked.id!r}.")
            if asked.offset >= len(data):
                raise ToolError(f"The artifact has only {len(data)} bytes.")
            text = data[asked.offset : asked.offset + BODY_BYTES].decode(errors="ignore")
            end = asked.offset + len(text.encode())
            return ToolResult(text if asked.offset + BODY_BYTES >= len(data) else f"{text}\n[Go on with offset={end}.]")

        return Action(ToolView("Read more of a large result", "read"), Access("none"), run)

    return TypedTool(
        READ_ARTIFACT, "Read the part of a large result that was cut.", ReadArtifact, prepare, parallel=True
    )
