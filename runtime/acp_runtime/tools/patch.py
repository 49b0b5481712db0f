"""apply_patch: changes to several files, with moves and deletions, made all together or not at all."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread
from msgspec import Struct

from acp_protocol.values.tools import Diff, Location, ToolView
from acp_runtime.base.advice import READ_AGAIN
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.base.redaction import REDACTED
from acp_runtime.base.text import SNIFFED_BYTES, UTF8, encoding_of, is_binary
from acp_runtime.ports.tool import Action, Part, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import FileForm
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.replace import NEAR_MATCH, require_encodable, rewrite
from acp_runtime.tools.target import Target
from acp_runtime.tools.write import EDIT_FILE, WRITE_FILE, Revision, require_secrets_kept, require_seen, result_of
from acp_runtime.workspace.sandbox.watch import approved_writes
lazy from acp_runtime.tools.notebook import edit_cells
lazy from acp_runtime.tools.patch_format import FilePatch, apply_hunks, parse

_ROLLBACK_S = 30  # an editor may wait for its user


class PatchArguments(Struct):
    patch: str


class _File(Struct, frozen=True):
    """One file's section of the patch, with its paths resolved."""

    patch: FilePatch
    target: Target
    destination: Target | None


def _prepare(arguments: PatchArguments, context: ToolContext) -> Action:
    files = [_resolved(patch, context) for patch in parse(arguments.patch)]
    previewed: list[Revision] = []

    async def preview() -> tuple[Diff, ...]:
        plan = await _Plan(context).make(files)
        previewed[:] = plan.revisions
        return plan.result.diffs

    async def run() -> ToolResult:
        plan = await _Plan(context).make(files)
        approved = {each.target.absolute: each.old for each in previewed}
        for each in plan.revisions:
            if each.new is None and approved.get(each.target.absolute, each.old) != each.old:
                raise ToolError(f"{each.target.name} changed while the patch awaited approval.{READ_AGAIN}")
        await _write_all(plan.revisions, context)
        return plan.result

    parts = tuple(part for file in files for part in _parts(file))
    targets = {each.absolute: each.name for file in files for each in (file.target, file.destination) if each}
    title = f"Edit {', '.join(targets.values())}"
    view = ToolView(one_line(title), "edit", tuple(map(Location, targets)))
    full_title = "; ".join(map(_describe, files))
    return Action(view, parts[0].access, run, preview, full_title=full_title, parts=parts)


def _resolved(patch: FilePatch, context: ToolContext) -> _File:
    target = Target(patch.path, context)
    destination = Target(patch.move_to, context) if patch.move_to else None
    if destination and destination.absolute == target.absolute:
        destination = None
    if patch.kind == "delete" or destination:
        folder, name = os.path.split(patch.path)
        if os.path.islink(os.path.join(context.workspace.resolve(folder), name)):  # `target` is what it leads to
            raise ToolError(f"{patch.path} is a symbolic link. Use shell to move or delete it.")
    return _File(patch, target, destination)


def _describe(file: _File) -> str:
    if file.destination:
        return f"Move {file.target.name} to {file.destination.name}"
    return f"{'Edit' if file.patch.kind == 'update' else file.patch.kind.title()} {file.target.name}"


def _parts(file: _File) -> Iterator[Part]:
    """Yield the calls of the other edit tools that would do the same, so that rules and hooks for those apply."""

    def write(target: Target, content: str) -> Part:
        return Part(WRITE_FILE.name, {"path": target.name, "content": content}, target.access("write"))

    patch, target = file.patch, file.target
    if patch.kind == "update":
        old = "\n".join(line for hunk in patch.hunks for line in hunk.old)
        new = "\n".join(line for hunk in patch.hunks for line in hunk.new)
        yield Part(EDIT_FILE.name, {"path": target.name, "old_text": old, "new_text": new}, target.access("write"))
    if patch.kind != "update" or file.destination:
        yield write(file.destination or target, patch.written)


class _Plan:
    """What a patch would make of each file, worked out without writing. A file may come up more than once."""

    result: ToolResult

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._by_path: dict[str, Revision] = {}
        self._summary: list[str] = []

    @property
    def revisions(self) -> list[Revision]:
        return [each for each in self._by_path.values() if each.old != each.new]

    async def make(self, files: list[_File]) -> _Plan:
        for file in files:
            try:
                await self._add(file)
            except ToolError as error:
                raise ToolError(f"Nothing was changed. {_describe(file)}: {error.message}") from None
        if not self.revisions:
            raise ToolError("The patch changes nothing.")
        self.result = await to_thread.run_sync(result_of, self.revisions, "\n".join(self._summary), self._context)
        if any(REDACTED in file.patch.written for file in files):
            await require_secrets_kept(self.result, self._context)
        return self

    async def _add(self, file: _File) -> None:
        patch, target, destination = file.patch, file.target, file.destination
        if patch.kind == "add":
            await self._revise(target, partial(self._created, file), is_whole=True)
            return
        form = await self._form_of(target) if destination or patch.kind == "delete" else None
        before = await self._revise(target, lambda text: text, form=form)
        if before.new is None:
            raise ToolError(f"It does not exist.{await target.suggestions()}")
        if patch.hunks:
            if before.is_binary:
                raise ToolError("It is a binary file, so it can only be moved or deleted.")
            await self._revise(target, partial(self._updated, file))
        if destination:
            text = self._by_path[target.absolute].new
            if (await self._revise(destination, lambda text: text)).new is not None:
                raise ToolError(f"{destination.name} exists. Delete it first, in the same patch.")
            await self._revise(destination, lambda _: text, moved_from=before.moved_from or before, form=before.form)
            self._summary.append(f"Moved {target.name} to {destination.name}.")
        if destination or patch.kind == "delete":
            await self._revise(target, lambda _: None)
            self._summary += [] if destination else [f"Deleted {target.name}."]

    async def _form_of(self, target: Target) -> FileForm | None:
        """Return a file's form, or None if there is no such file on disk."""
        if not os.path.isfile(path := target.confirmed()):
            return None
        head = await self._context.workspace.read_bytes(path, SNIFFED_BYTES)
        encoding = UTF8 if is_binary(head) else encoding_of(head)  # UTF8 gives any bytes back unchanged
        return FileForm(stat.S_IMODE(os.stat(path).st_mode), encoding, is_binary(head))

    def _created(self, file: _File, old: str | None) -> str:
        if old is None:
            self._summary.append(f"Created {file.target.name}.")
            return file.patch.written
        require_seen(file.target, old, self._context)
        require_encodable(file.patch.written, old, file.target.name)
        self._summary.append(f"Wrote {file.target.name}.")
        return rewrite(old, file.patch.written)

    def _updated(self, file: _File, old: str | None) -> str:
        assert old is not None
        require_encodable(file.patch.written, old, file.target.name)
        edit = partial(apply_hunks, hunks=file.patch.hunks)
        edited = edit_cells(old, edit) if file.target.is_notebook else edit(old)
        near = f" At line {', '.join(map(str, edited.near_lines))}, the text {NEAR_MATCH}." if edited.near_lines else ""
        self._summary.append(f"Edited {file.target.name}.{near}")
        return edited.text

    async def _revise(
        self,
        target: Target,
        change: Callable[[str | None], str | None],
        *,
        is_whole: bool = False,
        moved_from: Revision | None = None,
        form: FileForm | None = None,
    ) -> Revision:
        """Change a file's planned text, with the checks that a real write gets."""
        earlier = self._by_path.get(target.absolute)
        if earlier and earlier.form and (form is None or earlier.is_binary):
            form = earlier.form

        def revise(text: str | None) -> tuple[str | None, Revision]:
            so_far = earlier or Revision(target, text, text)
            new, origin = change(so_far.new), moved_from or so_far.moved_from
            return new, Revision(target, so_far.old, new, is_whole or so_far.is_whole, origin, form)

        like = form if form and form.is_binary else None
        revision = await self._context.workspace.update(target.confirmed(), revise, dry_run=True, like=like)
        self._by_path[target.absolute] = revision
        return revision


async def _write_all(revisions: list[Revision], context: ToolContext) -> None:
    """Write the files, and put back those already written if one fails or the call is cancelled."""
    begun: list[Revision] = []
    try:
        for each in sorted(revisions, key=lambda each: each.new is None):  # a deletion is the hardest to take back
            begun.append(each)
            await _swap(each, each.old, each.new, context)
    except BaseException as error:
        left = await _roll_back(begun, context)
        if left and isinstance(error, Failure | OSError):
            raise ToolError(f"{error} These files may be left changed: {', '.join(left)}.") from None
        raise


async def _roll_back(begun: list[Revision], context: ToolContext) -> list[str]:
    """Return the names of the files that could not be put back. The last may never have been written."""
    left = {each.target.name: None for each in begun[:-1]}
    with anyio.move_on_after(_ROLLBACK_S, shield=True):
        for each in reversed(begun):
            with suppress(Failure, OSError):
                await _swap(each, each.new, each.old, context)
                left.pop(each.target.name, None)
    return list(left)


async def _swap(revision: Revision, old: str | None, new: str | None, context: ToolContext) -> None:
    """Make a revision or take it back, provided that the file still holds `old`."""
    target = revision.target

    def revise(text: str | None) -> tuple[str | None, None]:
        if text != old:
            raise ToolError(f"Another program changed {target.name} just now.{READ_AGAIN}")
        return new, None

    like = revision.form if old is None or revision.is_binary else None
    async with approved_writes(target.absolute):
        await context.workspace.update(target.confirmed(), revise, like=like)


APPLY_PATCH = TypedTool(
    "apply_patch",
    "Edit files, all or nothing. Give each hunk about 3 lines of context, so that it fits one place.\n"
    "*** Begin Patch\n*** Add File: a\n+line\n*** Delete File: b\n*** Update File: c\n*** Move to: d (optional)\n"
    "@@ enclosing line (optional)\n context\n-old\n+new\n*** End Patch",
    PatchArguments,
    _prepare,
    effect="write",
    replaces=EDIT_FILE.name,
)
