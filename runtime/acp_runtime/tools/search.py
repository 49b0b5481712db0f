"""glob and grep."""

import os
import re
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_protocol.values.tools import Location, ToolView
from acp_runtime.base.globs import is_a_list, split_folder
from acp_runtime.base.output import one_line
from acp_runtime.ports.tool import Action, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import Hits, Search
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import Target, require_plain

_MAX_NAMED = 8
_ONE_GLOB = "For several globs, write {a,b}."


class GlobArguments(Struct):
    pattern: Annotated[str, Meta(min_length=1, description="Such as *.py (at any depth) or src/**/*.{ts,tsx}")]
    path: Annotated[str, Meta(description="Folder to search")] = "."


class GrepArguments(Struct):
    pattern: Annotated[str, Meta(min_length=1, description=r"ripgrep regex; (?i) ignores case, \n spans lines")]
    path: Annotated[str, Meta(description="File or folder")] = "."
    glob: Annotated[str, Meta(description="Such as *.py")] = ""
    context: Annotated[int, Meta(ge=0, le=1000, description="Lines to show around each match")] = 0
    files_only: bool = False


def _prepare_glob(arguments: GlobArguments, context: ToolContext) -> Action:
    require_plain("pattern", arguments.pattern)
    search = Search(arguments.path, arguments.pattern, None, context.max_text_bytes, context.roots)
    return _action(f"Find {one_line(arguments.pattern)}", search, context)


def _prepare_grep(arguments: GrepArguments, context: ToolContext) -> Action:
    require_plain("pattern", arguments.pattern)
    require_plain("glob", arguments.glob)
    search = Search(
        root=arguments.path,
        glob=arguments.glob or None,
        regex=arguments.pattern,
        max_bytes=context.max_text_bytes,
        roots=context.roots,
        with_secrets=context.mode == "full",
        context_lines=arguments.context,
        files_only=arguments.files_only,
    )
    return _action(f"Search for {one_line(arguments.pattern)}", search, context)


def _action(title: str, search: Search, context: ToolContext) -> Action:
    """Return the action for a search whose root is still as the model wrote it."""
    target, glob = Target(search.root, context), search.glob
    place = "" if target.name == "." else f" in {target.name}"
    if glob and is_a_list(glob):
        raise ToolError(f"That is a list. {_ONE_GLOB}")
    if glob and os.path.isdir(target.absolute):
        # The folder that a glob begins with counts as named, so it is searched even if it is ignored or a link.
        folder, rest = split_folder(glob)
        start = Target(folder if re.match("~/", folder) else os.path.join(search.root, folder), context)
        if folder and (os.path.isdir(start.absolute) or os.path.isabs(folder)):
            target, glob = start, rest

    async def run() -> ToolResult:
        async with target.suggesting():
            hits = await context.workspace.search(replace(search, root=target.confirmed(), glob=glob))
        notes = [] if hits.complete else ["[There are more. Narrow the pattern or the path to see the rest.]"]
        return ToolResult("\n".join(hits.lines + notes) or _no_matches(hits, glob or ""))

    return Action(ToolView(title + place, "search", (Location(target.absolute),)), target.access("read"), run)


def _no_matches(hits: Hits, glob: str) -> str:
    sentences = ["No matches."]
    for kind, names in ("ignored", hits.ignored), ("links", hits.links):
        if names:
            more = ", and more" if len(names) > _MAX_NAMED else ""
            sentences.append(f"Skipped as {kind}: {', '.join(names[:_MAX_NAMED])}{more}.")
    if hits.ignored or hits.links:
        sentences.append("To search one, give it as path.")
    if "," in glob and "{" not in glob:
        sentences.append(_ONE_GLOB)
    return " ".join(sentences)


GLOB = TypedTool(
    "glob",
    "List the files whose paths match a glob, sorted. Skips links and what git ignores, unless named.",
    GlobArguments,
    _prepare_glob,
    effect="read",
    parallel=True,
)

GREP = TypedTool(
    "grep",
    "Search file contents. Returns path:line:text. Skips binary, secret and ignored files, unless named.",
    GrepArguments,
    _prepare_grep,
    effect="read",
    parallel=True,
)
