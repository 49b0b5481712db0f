"""What a tool call shows, in both versions of ACP."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.acp import updates
from acp_protocol.values import progress
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.messages import Text
from acp_runtime.base.paths import as_spelled
from acp_server.wires.acp.view import Call


def call_fields(event: progress.ToolCall | RequestApproval, content: tuple[object, ...] = ()) -> tuple[Any, ...]:
    """Return the fields of `ToolCallFields` for a call that has not started."""
    view = event.view
    return event.call, view.title, event.tool, view.kind, "pending", content or None, view.locations, event.arguments


def result_content(call: Call, event: progress.ToolCallFinished, diffs: tuple[object, ...]) -> tuple[object, ...]:
    """Return a finished call's content.

    A terminal has shown the output, except a last line on why it has no exit code.
    """
    if not call.has_terminal:
        return *call.embeds, *(diffs or [verbatim(event.output)])
    if event.success or event.exit_code is not None:
        return call.embeds
    return *call.embeds, verbatim(event.output.rpartition("\n")[2])


def verbatim(text: str) -> updates.ToolContent:
    """Return text inside a code fence that it cannot close, since editors render text as Markdown."""
    return updates.ToolContent(Text(fenced(text)))


def fenced(text: str) -> str:
    fence = "`" + max(re.findall("```+", text) if "```" in text else ["``"], key=len)
    return f"{fence}\n{text.rstrip()}\n{fence}"


def with_editor_paths[E: Struct](event: E, cwd: str) -> E:
    """Return an event with its paths as the editor knows them. They differ if it opened the project through a link."""
    changes: dict[str, object] = {}
    if isinstance(event, progress.ToolCall | RequestApproval) and event.view.locations:
        locations = tuple(replace(each, path=as_spelled(each.path, [cwd])) for each in event.view.locations)
        changes["view"] = replace(event.view, locations=locations)
    if isinstance(event, progress.ToolCallFinished | RequestApproval) and event.diffs:
        changes["diffs"] = tuple(replace(each, path=as_spelled(each.path, [cwd])) for each in event.diffs)
    return replace(event, **changes)
