"""A span: the time for which something that may write is running, with what it has changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct, field

from acp_protocol.values.progress import ChangedFile
from acp_protocol.values.tools import Diff
from acp_runtime.base.diff import apply, diff_of
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.text import decode_file, encode_file, fingerprint, well_formed
from acp_runtime.core.changes.named_paths import NamedPaths
from acp_runtime.ports.checkpoints import LINK, REGULAR, Change, File, content_id
from acp_runtime.ports.tool import ToolResult

MAX_DIFFS = 200  # on one call
MAX_DIFF_BYTES = 4 * 2**20


class Span(Struct):
    turn: str | None  # whose undo takes the changes back
    paths: set[str] = set()  # watched one by one, wherever they are
    is_whole: bool = False  # it watches the whole workspace
    named: NamedPaths = NamedPaths()  # by its command lines
    outside: dict[str, str] = {}  # the versions of those that are outside the workspace, as last seen
    takes_large: bool = False  # its `paths` are recorded whatever their size
    on_changes: Callable[[Sequence[Change]], None] | None = None
    id: str = field(default_factory=new_call_id)
    result: ToolResult | None = None  # of the call that it is the span of
    left_running: bool = False  # jobs go on after it
    changes: list[Change] = []
    contents: dict[str, bytes] = {}  # those of the changes, by their ids
    shown: set[str] = set()  # the ids of the contents that may be shown

    def add(self, changes: Sequence[Change]) -> None:
        self.changes += changes
        if self.on_changes and changes:
            self.on_changes(changes)

    def as_edited(self, path: str, before: File, after: File) -> tuple[File, File]:
        """Return what an edit found and left, given what was on disk before and after it.

        These differ if an editor held unsaved text, or has not saved the edit.
        """
        edit = next((each for each in self.result.changes if each.path == path), None) if self.result else None
        if not (self.result and edit and edit.before and edit.after and before.mode and after.mode):
            return before, after
        texts = [decode_file(before.data), decode_file(after.data)]
        texts += (text for diff in self.result.diffs if diff.path == path for text in (diff.old_text, diff.new_text))
        known = {fingerprint(text): text for text in texts if text is not None}
        if edit.after in known and edit.reverse is not None:
            known[edit.before] = apply(known[edit.after], edit.reverse)
        if before.version == after.version and edit.after in known:
            after = File.of(after.mode, encode_file(known[edit.after], like=after.data))
        if edit.before in known:
            before = File.of(before.mode, encode_file(known[edit.before], like=before.data))
        return before, after

    def diffs(self) -> tuple[Diff, ...]:
        return diffs_of(self.changes, self.contents, self.shown)


def diffs_of(changes: Iterable[Change], contents: Mapping[str, bytes], shown: set[str]) -> tuple[Diff, ...]:
    """Return the changes to text files whose contents may be `shown`, as many as the limits allow."""
    diffs: list[Diff] = []
    room = MAX_DIFF_BYTES
    for change in net(changes):
        ids = change.content_ids
        is_link = any((version or REGULAR).startswith(LINK) for version in (change.before, change.after))
        if change.gap or is_link or len(set(ids)) != len(ids) or not ids or not shown.issuperset(ids):
            continue
        room -= sum(len(contents[each]) for each in ids)
        if len(diffs) == MAX_DIFFS or room < 0:
            break
        texts = {each: decode_file(contents[each]) for each in ids}
        if None not in texts.values():
            old, new = (texts.get(content_id(version) or "") for version in (change.before, change.after))
            diffs.append(diff_of(well_formed(change.path), old, new or ""))
    return tuple(diffs)


def net(changes: Iterable[Change]) -> list[Change]:
    """Return one change for each path that a series of changes leaves different, in the order of the paths."""
    merged: dict[str, Change] = {}
    for change in changes:
        merged[change.name] = Change(change.name, merged.get(change.name, change).before, change.after)
    return [change for _, change in sorted(merged.items()) if change.before != change.after]


def changed_files(changes: Iterable[Change]) -> tuple[ChangedFile, ...]:
    """Return the files and links that a series of changes adds, modifies or deletes."""
    files = []
    for change in net(each for each in changes if not each.gap):
        was_file, is_file = content_id(change.before), content_id(change.after)
        if was_file or is_file:
            path = well_formed(change.path)
            files.append(ChangedFile(path, "modified" if was_file and is_file else "added" if is_file else "deleted"))
    return tuple(files)
