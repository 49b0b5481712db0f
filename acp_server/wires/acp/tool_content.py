"""What a tool call shows, in both versions of ACP."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.acp import updates
from acp_protocol.values import progress
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.messages import Text
from acp_runtime.base.advice import without_advice
from acp_runtime.base.paths import as_spelled
from acp_runtime.base.text import fenced
from acp_server.wires.acp.view import Call

_MARKUP = re.compile(r"""[*`<\[\\~$]|&#?\w+;|(?<![^\W_])_|_(?![^\W_])|--|\.\.\.|\A#""")


def call_fields(event: progress.ToolCall | RequestApproval, content: tuple[object, ...] = ()) -> tuple[Any, ...]:
    """Return the fields of `ToolCallFields` for a call that has not started."""
    view = event.view
    # Zed shows a command's title as code, but takes any other for Markdown.
    title = view.title if view.kind == "execute" else literal(view.title)
    if isinstance(event, progress.ToolCall) and event.parent and view.kind != "execute":
        title = f"↳ {title}"  # ACP has no calls within calls
    kind = "other" if view.kind == "think" else view.kind  # avante would hide the call's content
    locations = () if view.kind == "search" else view.locations  # Zed would show the folder in place of the pattern
    return event.call, title, event.tool, kind, "pending", content or None, locations or None, event.arguments


def literal(text: str) -> str:
    """Return a line that reads the same as Markdown and as plain text: a word with markup in it becomes code."""

    def protect(word: re.Match[str]) -> str:
        if not _MARKUP.search(word[0]):
            return word[0]
        ticks = "`" + max(re.findall("`+", word[0]), key=len, default="")
        return f"`{word[0]}`" if ticks == "`" else f"{ticks} {word[0]} {ticks}"

    return re.sub(r"\S+", protect, text)


def aside(message: str) -> str:
    """Return our own words as a Markdown quotation, which sets them apart from the model's."""
    return "> " + literal(" ".join(message.split()))


def result_content(call: Call, event: progress.ToolCallFinished, diffs: tuple[object, ...]) -> tuple[object, ...]:
    """Return a finished call's content. A terminal has shown the output, but not why it has no exit code."""
    if not call.has_terminal:
        says_it_all = diffs and call.opened.view.kind == "edit"
        return *call.embeds, *([] if says_it_all else [verbatim(without_advice(event.output))]), *diffs
    if event.success or event.exit_code is not None:
        return *call.embeds, *diffs
    return *call.embeds, verbatim(event.output.rpartition("\n")[2]), *diffs


def verbatim(text: str) -> updates.ToolContent:
    """Return text inside a code fence that it cannot close, since editors render text as Markdown."""
    return updates.ToolContent(Text(fenced(text)))


def reason_of(request: RequestApproval) -> str | None:
    """Return as Markdown why the user is asked. A plan is Markdown already, like any message of the model's."""
    return fenced(request.reason) if request.reason and not request.modes else request.reason


def with_editor_paths[E: Struct](event: E, cwd: str) -> E:
    """Return an event with its paths as the editor knows them. They differ if it opened the project through a link."""
    changes: dict[str, object] = {}
    if isinstance(event, progress.ToolCall | RequestApproval) and event.view.locations:
        locations = tuple(replace(each, path=as_spelled(each.path, [cwd])) for each in event.view.locations)
        changes["view"] = replace(event.view, locations=locations)
    if isinstance(event, progress.ToolCallFinished | RequestApproval) and event.diffs:
        changes["diffs"] = tuple(replace(each, path=as_spelled(each.path, [cwd])) for each in event.diffs)
    return replace(event, **changes)
