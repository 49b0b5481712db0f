"""What the edit tools did to a file, and taking it back."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.base import Value
from acp_runtime.failure import Failure
from acp_runtime.workspace.delta import Piece, apply, delta
from acp_runtime.workspace.port import Workspace, WorkspaceError, approving
from acp_runtime.workspace.text import fingerprint, well_formed


class FileChange(Value, frozen=True):
    """Of the file's text, it holds only the lines that the change removed."""

    path: str
    before: str | None  # a fingerprint, or None if the file was created
    after: str
    reverse: tuple[Piece, ...] | None  # the old text in terms of the new, or None if it is withheld
    created_folders: tuple[str, ...] = ()

    @classmethod
    def between(cls, path: str, old: str | None, new: str, created_folders: Sequence[str] = ()) -> "FileChange":
        if old is None:
            return cls(path, None, fingerprint(new), (), tuple(created_folders))
        return cls(path, fingerprint(old), fingerprint(new), delta(new, old))

    @property
    def removed_text(self) -> str:
        return well_formed(apply("", self.reverse or ()))

    def without_text(self) -> "FileChange":
        return replace(self, reverse=None)


async def undo(workspace: Workspace, changes: Sequence[FileChange]) -> list[str]:
    """Take back the changes, given oldest first, and return their paths. If one file is in the way, none is touched.

    Each file goes back in one step, so this can be run again after a crash or a cancellation.
    """
    histories: dict[str, list[FileChange]] = {}
    for change in changes:
        histories.setdefault(change.path, []).append(change)
    for history in histories.values():
        await _restore(workspace, history, dry_run=True)
    for done, history in enumerate(histories.values()):
        try:
            await _restore(workspace, history, dry_run=False)
        except Failure as failure:  # an editor's user may reject any one of them
            restored = f" Already restored: {', '.join(list(histories)[:done])}." if done else ""
            raise Failure(failure.reason, failure.message + restored) from None
    for folder in sorted({folder for change in changes for folder in change.created_folders}, reverse=True):
        if workspace.resolve(folder) == folder:
            with suppress(OSError):  # it is gone, or holds something else by now
                await workspace.remove_folder(folder)
    return list(histories)


async def _restore(workspace: Workspace, history: Sequence[FileChange], *, dry_run: bool) -> None:
    path = history[0].path
    if workspace.resolve(path) != path:
        raise _conflict(path, "it now leads somewhere else")
    try:
        with approving([path]):  # the user asked for this, and the model sees nothing of the file
            await workspace.update(path, partial(_original, history), dry_run=dry_run)
    except (WorkspaceError, OSError) as error:
        raise _conflict(path, str(error).removesuffix(".")) from None


def _original(history: Sequence[FileChange], text: str | None) -> tuple[str | None, None]:
    first = history[0]
    state = None if text is None else fingerprint(text)
    if state == first.before:
        return text, None
    if text is None or [change.after for change in history] != [*(change.before for change in history[1:]), state]:
        raise _conflict(first.path, "it was changed since the agent edited it")
    if first.before is None:
        return None, None
    for change in reversed(history):
        if change.reverse is None:
            raise _conflict(first.path, "the text that was removed from it was not kept, as it may have held a secret")
        text = apply(text, change.reverse)
    return text, None


def _conflict(path: str, why: str) -> Failure:
    return Failure("undo_conflict", f"{path} cannot be restored: {why}.")
