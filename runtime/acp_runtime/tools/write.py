"""write_file and edit_file."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from acp_protocol.values.tools import Diff, Location, ToolView
from acp_runtime.base.diff import diff_of
from acp_runtime.base.redaction import REDACTED
from acp_runtime.base.text import fingerprint
from acp_runtime.ports.tool import Action, TextEdit, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import FileChange
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.matching import EDIT_AROUND_SECRETS
from acp_runtime.tools.replace import NEAR_MATCH, replace, require_encodable, rewrite
from acp_runtime.tools.target import Target
from acp_runtime.workspace.sandbox.watch import approved_writes
lazy from acp_runtime.tools.notebook import edit_cells


class WriteArguments(Struct):
    path: Annotated[str, Meta(min_length=1)]
    content: str


class EditArguments(Struct):
    path: Annotated[str, Meta(min_length=1)]
    old_text: str
    new_text: str
    replace_all: bool = False


def _prepare_write(arguments: WriteArguments, context: ToolContext) -> Action:
    target = Target(arguments.path, context)
    previewed: list[str | None] = []  # what the file held at the preview, if there was one

    def change(old: str | None) -> tuple[str, str]:
        if not previewed:
            previewed.append(old)
        elif previewed[0] != old:
            raise ToolError(f"{target.name} changed while the write awaited approval. Read it again first.")
        if old is None:
            return arguments.content, f"Created {target.name}."
        new = rewrite(old, arguments.content)
        if new != old:
            _require_seen(target, old, context)
        if new == old and old.count("\r") != arguments.content.count("\r"):
            return new, f"Nothing changed: {target.name} keeps its line ends. Use shell to convert them."
        return new, f"Wrote {target.name}."

    return _action("Write", target, arguments.content, change, context)


def _require_seen(target: Target, text: str, context: ToolContext) -> None:
    """Refuse to let the model replace a version of a file that it has neither read nor written."""
    if context.seen is None:
        return
    if target.absolute not in context.seen:
        raise ToolError(
            f"{target.name} exists, and you have not read it. "
            "Read it first, and then write it in a later step, keeping what should stay. Or use edit_file."
        )
    if context.seen[target.absolute] != fingerprint(text):
        raise ToolError(f"{target.name} has changed since you saw it. Read it again and keep that change, or edit it.")


def _prepare_edit(arguments: EditArguments, context: ToolContext) -> Action:
    target = Target(arguments.path, context)
    if not arguments.old_text:
        raise ToolError("old_text is empty. To insert, repeat a neighbouring line; to create a file, use write_file.")

    def change(old: str | None) -> tuple[str, str]:
        if old is None:
            raise ToolError(f"{target.name} does not exist. Use write_file to create it.")
        edit = partial(replace, old=arguments.old_text, new=arguments.new_text, every=arguments.replace_all)
        new, count, near_lines = edit_cells(old, edit) if target.is_notebook else edit(old)
        if new == old:
            raise ToolError("The edit changes nothing: new_text is the same as old_text, line ends aside.")
        if near_lines:
            return new, f"Edited {target.name} at line {near_lines[0]}. old_text {NEAR_MATCH}."
        return new, f"Edited {target.name}" + (f" in {count} places." if count > 1 else ".")

    return _action("Edit", target, arguments.new_text, change, context)


def _action(
    verb: Literal["Write", "Edit"],
    target: Target,
    written: str,
    change: Callable[[str | None], tuple[str, str]],
    context: ToolContext,
) -> Action:
    """`change` turns the file's text into its new text, which takes in `written`, and a summary for the model."""
    may_cover_a_secret = REDACTED in written

    def revise(old: str | None) -> tuple[str, ToolResult]:
        if old is not None:
            require_encodable(written, old, target.name)
        new, summary = change(old)
        path = target.absolute
        record = FileChange.between(path, old, new, context.workspace.missing_folders(path))
        # An edit shows nothing of the rest of the file, so it must not make someone else's change count as seen.
        is_known = verb == "Write" or record.before == (context.seen or {}).get(path)
        seen = {path: record.after} if is_known else {}
        return new, ToolResult(
            summary,
            diffs=(diff_of(path, old, new),),
            changes=(record,),
            edits=(TextEdit(target.name, old, new),),
            seen=seen,
        )

    async def run() -> ToolResult:
        if may_cover_a_secret:
            await preview()
        async with approved_writes(target.absolute):
            return await context.workspace.update(target.confirmed(), revise)

    async def preview() -> tuple[Diff, ...]:
        result = await context.workspace.update(target.confirmed(), revise, dry_run=True)
        if may_cover_a_secret and not await context.passes_gate(result.changes[0].removed_text):
            raise ToolError(f"That would destroy a secret in {target.name}. {EDIT_AROUND_SECRETS}")
        return result.diffs

    view = ToolView(f"{verb} {target.name}", "edit", (Location(target.absolute),))
    return Action(view, target.access("write"), run, preview)


WRITE_FILE = TypedTool(
    "write_file",
    "Create a file, with any missing folders, or replace all of one that you have read. "
    "To change part of a file, use edit_file.",
    WriteArguments,
    _prepare_write,
    effect="write",
)

EDIT_FILE = TypedTool(
    "edit_file",
    "Replace old_text with new_text in a file that you have read. Copy old_text exactly. "
    "It must match only once unless replace_all is set: include just enough lines to make it unique.",
    EditArguments,
    _prepare_edit,
    effect="write",
)
