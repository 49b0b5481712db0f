"""read_file: a window of numbered lines, a folder's entries, an image, pages of a PDF or cells of a notebook."""

import os
from contextlib import suppress
from typing import Annotated

import msgspec
from anyio import to_thread
from msgspec import Meta, Struct

from acp_protocol.values.messages import Image, Text, text_of
from acp_protocol.values.tools import Location, ToolView
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.output import BODY_BYTES, head
from acp_runtime.base.text import fingerprint_of_bytes
from acp_runtime.ports.tool import Action, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import Excerpt, Workspace
from acp_runtime.toolkit import media
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import Target
lazy from acp_runtime.tools.notebook import MAX_NOTEBOOK_BYTES, Notebook

MAX_LINE_CHARS = 2000  # unless only that line is asked for
MAX_ENTRIES = 500

_UNCHANGED = "[Unchanged since you last read it. Its text is in that result.]"
_WINDOW_FACTOR = 4  # times a result's size is read, which fills it even when long lines are cut


class ReadArguments(Struct):
    path: Annotated[str, Meta(min_length=1, description="Absolute, or relative to the working directory")]
    offset: Annotated[int, Meta(ge=0, lt=2**32, description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Number of lines")] | None = None

    def __post_init__(self) -> None:
        self.offset = max(self.offset, 1)  # 0 can only mean the start


def _prepare(arguments: ReadArguments, context: ToolContext) -> Action:
    target = Target(arguments.path, context)

    async def run() -> ToolResult:
        async with target.suggesting():
            result = await _read(target, arguments, context)
        return ToolResult(_UNCHANGED) if _is_in_context(result, target, arguments, context) else result

    location = Location(target.absolute, arguments.offset if arguments.offset > 1 else None)
    return Action(ToolView(f"Read {target.name}", "read", (location,)), target.access("read"), run)


async def _read(target: Target, arguments: ReadArguments, context: ToolContext) -> ToolResult:
    workspace, path = context.workspace, target.confirmed()
    if os.path.isdir(path):
        return ToolResult(_listed(await workspace.list_folder(path, context.roots), arguments))
    if kind := await _media_type(workspace, path):
        return await _read_media(kind, target, arguments, workspace)
    if target.is_notebook and (result := await _read_notebook(target, arguments, workspace)):
        return result
    room = context.max_text_bytes
    excerpt = await workspace.read(target.confirmed(), arguments.offset, _WINDOW_FACTOR * room)
    shown = _numbered(excerpt, arguments.offset, arguments.limit, room) if excerpt.text else "[The file is empty.]"
    return ToolResult(shown, seen={target.absolute: excerpt.version} if excerpt.version else {})


def _is_in_context(result: ToolResult, target: Target, arguments: ReadArguments, context: ToolContext) -> bool:
    """Return whether the model's last read of this part of the file gave the same result, and it can still see that."""
    is_seen = result.seen and result.seen.items() <= (context.seen or {}).items()
    if not is_seen or len(result.text) <= 4 * len(_UNCHANGED):
        return False
    for use, answer in context.earlier_results():
        if use.name == READ_FILE.name and answer.success and text_of(answer.content) != _UNCHANGED:
            with suppress(ValueError):
                earlier = msgspec.json.decode(use.arguments, type=ReadArguments, strict=False)
                is_same_part = (earlier.offset, earlier.limit) == (arguments.offset, arguments.limit)
                if is_same_part and context.workspace.resolve(earlier.path) == target.absolute:
                    return answer.content == (Text(result.text), *result.images)
    return False


async def _media_type(workspace: Workspace, path: str) -> str | None:
    try:
        return media.media_type(await workspace.read_bytes(path, media.SIGNATURE_BYTES))
    except WorkspaceError:
        return None  # an editor may have it unsaved, and otherwise reading it as text says what is wrong


async def _read_media(kind: str, target: Target, arguments: ReadArguments, workspace: Workspace) -> ToolResult:
    images: tuple[Image, ...]
    if kind == media.PDF:
        data = await workspace.read_bytes(target.confirmed(), media.MAX_PDF_BYTES + 1)
        text, images = await media.pdf_text(data, target.name, arguments.offset, arguments.limit), ()
    else:
        data = await workspace.read_bytes(target.confirmed(), media.MAX_IMAGE_BYTES + 1)
        text, images = f"[The image {target.name}]", (media.image_of(data, target.name),)
    version = await to_thread.run_sync(fingerprint_of_bytes, data)
    return ToolResult(text, images=images, seen={target.absolute: version} if version else {})


async def _read_notebook(target: Target, arguments: ReadArguments, workspace: Workspace) -> ToolResult | None:
    """Return some of a notebook's cells, or None if it must be read as plain text."""
    excerpt = await workspace.read(target.confirmed(), 1, MAX_NOTEBOOK_BYTES)
    if (notebook := await to_thread.run_sync(Notebook.parse, excerpt.text)) is None:
        return None
    text, images = await to_thread.run_sync(notebook.show, arguments.offset, arguments.limit)
    return ToolResult(text, images=images, seen={target.absolute: excerpt.version} if excerpt.version else {})


def _listed(entries: list[str], arguments: ReadArguments) -> str:
    if not entries:
        return "[The folder is empty.]"
    if arguments.offset > len(entries):
        raise ToolError(f"Entry {arguments.offset} is past the end: the folder has {len(entries)}.")
    shown = entries[arguments.offset - 1 :][: min(arguments.limit or MAX_ENTRIES, MAX_ENTRIES)]
    if (following := arguments.offset + len(shown)) <= len(entries):
        shown.append(f"[The folder has {len(entries)} entries. Continue with offset={following}.]")
    return "\n".join(shown)


def _numbered(excerpt: Excerpt, first: int, limit: int | None, max_bytes: int) -> str:
    """Return as many numbered lines as fit, and a note on how to get the rest."""
    lines = excerpt.text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    is_complete = len(excerpt.text.encode()) < _WINDOW_FACTOR * max_bytes
    if not is_complete and len(lines) > 1:
        lines.pop()  # the window may have ended inside it
    shown: list[str] = []
    room, whole_lines = max_bytes, limit == 1 or max_bytes > BODY_BYTES
    for number, line in enumerate(lines[:limit], first):
        numbered = (
            f"{number}\t{line if len(line) <= MAX_LINE_CHARS else _cut(line, number, max_bytes, whole=whole_lines)}"
        )
        room -= len(numbered.encode()) + 1
        if room < 0 and shown:
            break
        shown.append(numbered)
    following, total = first + len(shown), excerpt.total_lines
    if len(shown) < len(lines) or (not is_complete and (total is None or following <= total)):
        length = f"{excerpt.total_bytes} bytes" if total is None else f"{total} lines"
        shown.append(f"[The file has {length}. Continue with offset={following}.]")
    return "\n".join(shown)


def _cut(line: str, number: int, max_bytes: int, *, whole: bool) -> str:
    if not whole:
        return f"{line[:MAX_LINE_CHARS]} [Line {number} is cut here. For more, read it with limit=1.]"
    start = head(line, max_bytes)
    return line if start == line else f"{start} [Line {number} is cut here. Use grep or shell (cut -b) for the rest.]"


READ_FILE = TypedTool(
    "read_file",
    "Read a text file, folder, image, PDF (by pages) or notebook (by cells). "
    "Each line comes after its number and a tab, which are not part of the file. "
    "Long files are cut at 48 KB: page with offset, or grep first. Read several files in parallel.",
    ReadArguments,
    _prepare,
    effect="read",
    parallel=True,
)
