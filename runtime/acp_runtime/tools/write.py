"""write_file and edit_file, and what every edit tool checks and reports."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from acp_protocol.values.tools import Diff, Location, ToolView
from acp_runtime.base.advice import READ_AGAIN
from acp_runtime.base.diff import diff_of
from acp_runtime.base.paths import shortened
from acp_runtime.base.redaction import REDACTED
from acp_runtime.base.text import fingerprint, well_formed
from acp_runtime.ports.tool import Action, TextEdit, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import FileChange, FileForm
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.matching import EDIT_AROUND_SECRETS
from acp_runtime.tools.replace import NEAR_MATCH, replace, require_encodable, rewrite
from acp_runtime.tools.target import Target
from acp_runtime.workspace.sandbox.watch import approved_writes
lazy from acp_runtime.toolkit.syntax import MAX_CHECKED_CHARS
lazy from acp_runtime.tools.notebook import edit_cells


class WriteArguments(Struct):
    path: Annotated[str, Meta(min_length=1)]
    content: str


class EditArguments(Struct):
    path: Annotated[str, Meta(min_length=1)]
    old_text: str
    new_text: str
    replace_all: bool = False


class Revision(Struct, frozen=True):
    """A file's text before and after a call. None stands for no file."""

    target: Target
    old: str | None
    new: str | None
    is_whole: bool = False  # the model wrote all of the new text
    moved_from: Revision | None = None
    form: FileForm | None = None  # of a file that is deleted or moved, and of where it is moved to

    @property
    def is_binary(self) -> bool:
        return self.form is not None and self.form.is_binary


def _prepare_write(arguments: WriteArguments, context: ToolContext) -> Action:
    target = Target(arguments.path, context)
    previewed: list[str | None] = []  # what the file held at the preview, if there was one

    def change(old: str | None) -> tuple[str, str]:
        if not previewed:
            previewed.append(old)
        elif previewed[0] != old:
            raise ToolError(f"{target.name} changed while the write awaited approval.{READ_AGAIN}")
        if old is None:
            return arguments.content, f"Created {target.name}."
        new = rewrite(old, arguments.content)
        if new != old:
            require_seen(target, old, context)
        if new == old and old.count("\r") != arguments.content.count("\r"):
            return new, f"Nothing changed: {target.name} keeps its line ends. Use shell to convert them."
        return new, f"Wrote {target.name}."

    return _action("Write", target, arguments.content, change, context)


def require_seen(target: Target, text: str, context: ToolContext) -> None:
    """Refuse to let the model replace a version of a file that it has neither read nor written."""
    if context.seen is None:
        return
    if target.absolute not in context.seen:
        raise ToolError(
            f"{target.name} exists, and you have not read it. "
            "Read it first, and then write it in a later step, keeping what should stay. Or edit it."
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
    """Return an action that runs `change`, which turns the file's text into its new text and a summary.

    `written` is the text that the model gave.
    """
    explained = target.suggesting if verb == "Edit" else nullcontext

    def revise(old: str | None) -> tuple[str, ToolResult]:
        if old is not None:
            require_encodable(written, old, target.name)
        new, summary = change(old)
        return new, result_of([Revision(target, old, new, is_whole=verb == "Write")], summary, context)

    async def run() -> ToolResult:
        if REDACTED in written:
            await preview()
        async with explained(), approved_writes(target.absolute):
            return await context.workspace.update(target.confirmed(), revise)

    async def preview() -> tuple[Diff, ...]:
        async with explained():
            result = await context.workspace.update(target.confirmed(), revise, dry_run=True)
        if REDACTED in written:
            await require_secrets_kept(result, context)
        return result.diffs

    view = ToolView(f"{verb} {target.name}", "edit", (Location(target.absolute),))
    return Action(view, target.access("write"), run, preview)


def result_of(revisions: Sequence[Revision], summary: str, context: ToolContext) -> ToolResult:
    """Return the result of a call that makes these revisions. It takes a while for large files."""
    changes, seen = [], {}
    for each in revisions:
        if each.new is None or each.is_binary:
            continue
        path, origin = each.target.absolute, each.moved_from or each
        changes.append(FileChange.between(path, each.old, each.new))
        # An edit shows nothing of the rest of the file, so it must not make someone else's change count as seen.
        last_seen = (context.seen or {}).get(origin.target.absolute)
        if each.is_whole or origin.old is None or (last_seen and last_seen == fingerprint(origin.old)):
            seen[path] = changes[-1].after
    return ToolResult(
        summary,
        diffs=tuple(map(_to_show, revisions)),
        changes=tuple(changes),
        edits=tuple(map(_to_check, revisions)),
        seen=seen,
    )


def _to_show(revision: Revision) -> Diff:
    old, new = (text and "[A binary file]" if revision.is_binary else text for text in (revision.old, revision.new))
    return diff_of(revision.target.absolute, old, new or "")


def _to_check(revision: Revision) -> TextEdit:
    old, new = (revision.moved_from or revision).old, revision.new
    if revision.is_binary or max(len(old or ""), len(new or "")) > MAX_CHECKED_CHARS:
        old = new = None
    return TextEdit(revision.target.name, old and well_formed(old), new and well_formed(new))


async def require_secrets_kept(result: ToolResult, context: ToolContext) -> None:
    """Refuse to replace a secret. Call it when the model writes the mark that it was shown in a secret's place."""
    for change in result.changes:
        if not await context.passes_gate(change.removed_text):
            name = shortened(change.path, context.cwd)
            raise ToolError(f"That would destroy a secret in {name}. {EDIT_AROUND_SECRETS}")


WRITE_FILE = TypedTool(
    "write_file",
    "Create a file, with any missing folders, or replace all of one that you have read. "
    "To change part of a file, edit it.",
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
