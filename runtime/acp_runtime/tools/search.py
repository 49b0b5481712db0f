"""glob and grep."""

from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.tools import Location, ToolView
from acp_runtime.base.output import BODY_BYTES, one_line
from acp_runtime.ports.tool import Action, ToolContext, ToolResult
from acp_runtime.ports.workspace import Search
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import Target, require_plain


class GlobArguments(Struct):
    pattern: Annotated[str, Meta(min_length=1, description="Such as *.py (at any depth) or src/**/*.{ts,tsx}")]
    path: Annotated[str, Meta(description="Folder to search; default: the working directory")] = "."


class GrepArguments(Struct):
    pattern: Annotated[str, Meta(min_length=1, description="ripgrep regex; start with (?i) to ignore case")]
    path: Annotated[str, Meta(description="File or folder; default: the working directory")] = "."
    glob: Annotated[str, Meta(description="Only files that match, such as *.py")] = ""


def _prepare_glob(arguments: GlobArguments, context: ToolContext) -> Action:
    require_plain("pattern", arguments.pattern)
    return _action(f"Find {one_line(arguments.pattern)}", arguments.path, arguments.pattern, None, context)


def _prepare_grep(arguments: GrepArguments, context: ToolContext) -> Action:
    require_plain("pattern", arguments.pattern)
    require_plain("glob", arguments.glob)
    title = f"Search for {one_line(arguments.pattern)}"
    return _action(title, arguments.path, arguments.glob or None, arguments.pattern, context)


def _action(title: str, path: str, glob: str | None, regex: str | None, context: ToolContext) -> Action:
    target = Target(path, context)

    async def run() -> ToolResult:
        search = Search(target.confirmed(), glob, regex, BODY_BYTES, context.roots, with_secrets=context.mode == "full")
        hits = await context.workspace.search(search)
        notes = [] if hits.complete else ["[There are more. Narrow the pattern or the path to see the rest.]"]
        return ToolResult("\n".join(hits.lines + notes) or "No matches.")

    place = "" if target.name == "." else f" in {target.name}"
    return Action(ToolView(title + place, "search", (Location(target.absolute),)), target.access("read"), run)


GLOB = TypedTool(
    "glob",
    "List the files whose paths match a glob, sorted. Skips what .gitignore names, unless that is the path.",
    GlobArguments,
    _prepare_glob,
    effect="read",
    parallel=True,
)

GREP = TypedTool(
    "grep",
    "Search file contents, line by line. Returns path:line:text. "
    "Skips binary files, secret files and what .gitignore names, unless that is the path.",
    GrepArguments,
    _prepare_grep,
    effect="read",
    parallel=True,
)
