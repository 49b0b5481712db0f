"""Turning what a tool returned into what the log and the model get. A large result is stored as an artifact."""

import time
from contextlib import suppress
from typing import Annotated

import anyio
from anyio import to_thread
from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.capabilities import Classify, Verdict
from acp_protocol.values.messages import Content, Image, Text, text_of
from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.diff import excerpts
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.output import BODY_BYTES, MAX_OUTPUT_BYTES, head, one_line, tail
from acp_runtime.base.patterns import MAX_SEARCH_S, compiled, search
from acp_runtime.base.text import well_formed
from acp_runtime.core.context import Context
from acp_runtime.core.screening import WITHHELD, Blocked
from acp_runtime.log.events import CallClosed, CallOpened
from acp_runtime.log.history import both_ends
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import FileChange
from acp_runtime.toolkit.media import fitted
from acp_runtime.toolkit.typed import TypedTool
lazy from acp_runtime.base.logs import fold, trouble_in

READ_ARTIFACT = "read_artifact"

_HEAD_BYTES = 8 * 1024
_TROUBLE_BYTES = 8 * 1024
_TAIL_BYTES = 16 * 1024  # errors and summaries come last
_MAX_FOLDED_SHARE = 0.75  # folding that saves less is not worth a further read
_SCREEN_AFTER_CANCEL_S = 1
_MATCH_BYTES = 12 * 1024
_MAX_MATCH_LINE_CHARS = 400

_UNSCREENED = Text("The call ended, but its output is withheld: it was cancelled while being screened.")


def unscreened(closed: CallClosed, result: ToolResult) -> CallClosed:
    """Return the event with all that can be logged of a result before the gate has seen it."""
    changes = tuple(change.without_text() for change in result.changes)
    seen = result.seen if changes else {}  # the model knows what it wrote, but a read counts only once it is shown
    return replace(
        closed, content=(_UNSCREENED,), exit_code=result.exit_code, changes=changes, plan=result.plan, seen=seen
    )


async def screened(context: Context, closed: CallClosed, result: ToolResult, *, for_script: bool = False) -> CallClosed:
    """Return the event with the result, screened and then shortened. A cut through a secret would hide it."""
    try:
        text = await context.screen.text(result.text, "tool")
        if for_script:
            closed = replace(closed, returned=await _store_for_script(context, result, text))
            text = both_ends(text, MAX_OUTPUT_BYTES)
        else:
            text = await _shortened(context, closed, result, text)
        closed = replace(closed, lasting=result.lasting, seen=result.seen)
    except Blocked:
        text = WITHHELD
    secret = await context.changes.paths_with_secrets(result.diffs)
    diffs = [part for diff in await context.screen.diffs(result.diffs, secret) for part in excerpts(diff)]
    changes = tuple([await _storable(context, change, secret) for change in result.changes])
    images = [await _fitted_or_note(image) for image in result.images]
    return replace(closed, content=(Text(text), *images), diffs=tuple(diffs), changes=changes)


async def _store_for_script(context: Context, result: ToolResult, text: str) -> str | None:
    """Store what a script gets, if that is a typed result or a text too long for the log, and return its name."""
    if result.outcome != "success" or (result.structured is None and len(text) <= MAX_OUTPUT_BYTES):
        return None
    name, data = new_call_id(), encode(text)
    if result.structured is not None:
        data = (await context.screen.text(encode(result.structured).decode(), "tool")).encode()
    await context.journal.stored.put_artifact(name, data)
    return name


async def with_output_so_far(context: Context, closed: CallClosed, action: Action) -> CallClosed:
    """Return a cancelled call's event with what the call had printed. That is left out if the gate is slow."""
    if action.output_so_far is None:
        return closed
    with anyio.CancelScope(shield=True), suppress(Failure):
        result, text = await action.output_so_far(), ""
        with anyio.move_on_after(_SCREEN_AFTER_CANCEL_S):
            text = await context.screen.text_or_placeholder(result.text, "tool")
        if text := await _shortened(context, closed, result, text):
            return replace(closed, content=(Text(f"{text.removesuffix('\n')}\n[{text_of(closed.content)}]"),))
    return closed


async def _fitted_or_note(image: Image) -> Content:
    try:
        return await fitted(image)
    except Failure as failure:
        return Text(f"[Left out: {failure.message}]")


async def screened_call(context: Context, opened: CallOpened) -> CallOpened:
    """Withhold a host's arguments if the gate does not pass them. The model's hold only what it has seen."""
    if await context.screen.passes(encode(opened.arguments).decode(), "user"):
        return opened
    return replace(opened, arguments={}, view=ToolView(f"{opened.tool} (its arguments are withheld)", opened.view.kind))


async def classify(context: Context, tool: str, closed: CallClosed) -> Verdict:
    """Ask the host whether a failure is worth retrying."""
    success = closed.outcome == "success"
    try:
        request = Classify(*context.about, tool, success, text_of(closed.content))
        return (await context.host.outcome.classify(request)).outcome
    except Failure:
        return "success" if success else "retryable"


async def _storable(context: Context, change: FileChange, secret: set[str]) -> FileChange:
    passes = change.path not in secret and await context.screen.passes(change.removed_text, "diff")
    return change if passes else change.without_text()


async def _shortened(context: Context, closed: CallClosed, result: ToolResult, text: str) -> str:
    """Fold only for the model: a host that calls a tool itself may parse the output."""
    return await offload(context, text, result.fold_above if closed.turn else None)


async def offload(context: Context, text: str, fold_above: int | None = None) -> str:
    """Return as much of a screened text as the model should see at once. The whole of a longer one is stored."""
    data, shown = text.encode(), text
    may_read_on = (context.state.config or context.options).tool_filter.admits(READ_ARTIFACT)
    if fold_above is not None and len(data) > (fold_above if may_read_on else MAX_OUTPUT_BYTES):
        folded = await to_thread.run_sync(fold, text)
        if len(folded) <= _MAX_FOLDED_SHARE * len(text):
            shown = folded
    fits = len(shown.encode()) <= MAX_OUTPUT_BYTES
    if fits and shown is text:
        return text

    name = new_call_id()
    await context.journal.stored.put_artifact(name, data)
    start, end = head(shown, _HEAD_BYTES), tail(shown, _TAIL_BYTES)
    if not may_read_on:
        how = f'To see the rest, ask for less at a time. The user has all of it, as id="{name}".'
    elif shown is text:
        how = f'The rest is at {READ_ARTIFACT}(id="{name}", offset={len(start.encode())}).'
    else:
        how = f'All is at {READ_ARTIFACT}(id="{name}").'
    if fits:
        return f"[Folded from {len(data)} bytes. {how}]\n{shown}"
    middle = f"[Cut from {len(data)} bytes. {how}]"
    if fold_above is not None:
        left_out = shown[len(start) : -len(end)]
        if trouble := await to_thread.run_sync(trouble_in, left_out, _TROUBLE_BYTES):
            middle += f"\n[The first errors in what was cut:]\n{trouble}\n[The end:]"
    return f"{start}\n{middle}\n{end}"


class ReadArtifact(Struct):
    id: str
    offset: Annotated[int, Meta(ge=0, description="In bytes")] = 0
    pattern: Annotated[str, Meta(description="Regex: only matching lines")] = ""


def read_artifact(context: Context) -> Tool:
    """Return the tool that reads and searches this session's artifacts."""

    def prepare(asked: ReadArtifact, _: ToolContext) -> Action:
        async def run() -> ToolResult:
            if (data := await context.journal.stored.artifact(asked.id)) is None:
                raise ToolError(f"This session has no artifact {asked.id!r}.")
            if asked.offset >= len(data):
                raise ToolError(f"The artifact has only {len(data)} bytes.")
            if asked.pattern:
                text, end = await to_thread.run_sync(_matches, data, asked.offset, asked.pattern)
            else:
                text = data[asked.offset : asked.offset + BODY_BYTES].decode(errors="ignore")
                end = len(data) if asked.offset + BODY_BYTES >= len(data) else asked.offset + len(text.encode())
            return ToolResult(text if end >= len(data) else f"{text}\n[Go on with offset={end}.]")

        title = (
            f"Search a large result for {one_line(asked.pattern)}" if asked.pattern else "Read more of a large result"
        )
        return Action(ToolView(title, "read"), Access("none"), run)

    return TypedTool(READ_ARTIFACT, "Read or search a result that was cut.", ReadArtifact, prepare, parallel=True)


def _matches(data: bytes, offset: int, pattern: str) -> tuple[str, int]:
    """Return the matching lines, each after its offset, and the offset at which the search stopped."""
    text, lines = data[offset:].decode(errors="surrogateescape"), list[str]()
    expression, deadline = compiled(pattern), time.monotonic() + MAX_SEARCH_S
    at, room = 0, _MATCH_BYTES
    while room > 0 and at < len(text):
        if (found := search(expression, text, at, deadline)) is None:
            return "\n".join(lines) or "No matches.", len(data)
        start = max(text.rfind("\n", at, found) + 1, at, found - _MAX_MATCH_LINE_CHARS // 2)
        end = len(text) if (newline := text.find("\n", found)) < 0 else newline
        offset += _size(text[at:start])
        lines.append(f"{offset}:{well_formed(text[start : min(end, start + _MAX_MATCH_LINE_CHARS)])}")
        room -= len(lines[-1].encode())
        offset += _size(text[start : end + 1])
        at = end + 1
    return "\n".join(lines), offset


def _size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))
