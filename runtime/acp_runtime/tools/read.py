"""read_file: a window of numbered lines, an image, or pages of a PDF."""

from typing import Annotated

from anyio import to_thread
from msgspec import Meta, Struct

from acp_protocol.values.messages import Image
from acp_protocol.values.tools import Location, ToolView
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.output import BODY_BYTES, MAX_OUTPUT_BYTES, head
from acp_runtime.base.text import fingerprint_of_bytes
from acp_runtime.ports.tool import Action, ToolContext, ToolResult
from acp_runtime.ports.workspace import Workspace
from acp_runtime.toolkit import media
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import Target


class ReadArguments(Struct):
    path: Annotated[str, Meta(min_length=1, description="Absolute, or relative to the working directory")]
    offset: Annotated[int, Meta(ge=1, lt=2**32, description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Number of lines")] | None = None


def _prepare(arguments: ReadArguments, context: ToolContext) -> Action:
    target = Target(arguments.path, context)

    async def run() -> ToolResult:
        workspace = context.workspace
        if kind := await _media_type(workspace, target.confirmed()):
            return await _read_media(kind, target, arguments, workspace)
        # This is more than can be shown, so a line that the read cut short is never taken for a whole one.
        excerpt = await workspace.read(target.confirmed(), arguments.offset, MAX_OUTPUT_BYTES)
        shown = _numbered(excerpt.text, arguments.offset, arguments.limit) if excerpt.text else "[The file is empty.]"
        return ToolResult(shown, seen={target.absolute: excerpt.version} if excerpt.version else {})

    location = Location(target.absolute, arguments.offset if arguments.offset > 1 else None)
    return Action(ToolView(f"Read {target.name}", "read", (location,)), target.access("read"), run)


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


def _numbered(text: str, first: int, limit: int | None) -> str:
    """Return as many numbered lines as fit, and a note on how to get the rest."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    body = "\n".join([f"{number}\t{line}" for number, line in enumerate(lines[:limit], first)])
    if (fitting := head(body, BODY_BYTES)) != body:
        body = fitting.rpartition("\n")[0]
        if not body:
            return (
                f"{fitting}\n[Line {first} is cut here. Use shell (cut -b) for the rest of it, "
                f"or offset={first + 1} for any later lines.]"
            )
    shown = body.count("\n") + 1
    return body if shown == len(lines) else f"{body}\n[More follows. Continue with offset={first + shown}.]"


READ_FILE = TypedTool(
    "read_file",
    "Read a text file, an image or a PDF (where offset and limit count pages). "
    "Each line comes after its number and a tab, which are not part of the file. "
    "Long files are cut at 48 KB: page with offset, or grep first. Read several files in parallel.",
    ReadArguments,
    _prepare,
    effect="read",
    parallel=True,
)
