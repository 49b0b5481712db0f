"""Results that are too large for the history: stored whole, shown by their ends, and read in parts."""

from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.tools import Access, ToolView
from acp_runtime.context import Context
from acp_runtime.ids import new_call_id
from acp_runtime.tools.output import BODY_BYTES, MAX_OUTPUT_BYTES, head, tail
from acp_runtime.tools.port import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.tools.typed import TypedTool

READ_ARTIFACT = "read_artifact"

_HEAD_BYTES = 8 * 1024
_TAIL_BYTES = 16 * 1024  # errors and summaries come last


class ReadArtifact(Struct):
    id: str
    offset: Annotated[int, Meta(ge=0, description="In bytes")] = 0


async def offload(session: Context, text: str) -> str:
    """The text, which has been screened, or as much of it as the model should see at once."""
    if len(data := text.encode()) <= MAX_OUTPUT_BYTES:
        return text
    name, start = new_call_id(), head(text, _HEAD_BYTES)
    await session.journal.stored.put_artifact(name, data)
    how = f'The rest is at {READ_ARTIFACT}(id="{name}", offset={len(start.encode())}).'
    if not (session.state.plan or session.options).tool_filter.admits(READ_ARTIFACT):
        how = "To see the rest, ask for less at a time."
    return f"{start}\n[Cut from {len(data)} bytes. {how}]\n{tail(text, _TAIL_BYTES)}"


def read_artifact(session: Context) -> Tool:
    def prepare(asked: ReadArtifact, _: ToolContext) -> Action:
        async def run() -> ToolResult:
            if (data := await session.journal.stored.artifact(asked.id)) is None:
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
