"""Working out what files become when changes are applied to them as they are now, by three-way merges.

Nothing here reads or writes a file.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from acp_runtime.base.diff import apply
from acp_runtime.base.merge import merge
from acp_runtime.base.text import decode_file, encode_file, fingerprint
from acp_runtime.ports.checkpoints import LINK, REGULAR, Change, File, Version, content_id, contents_of, gap_of
from acp_runtime.ports.workspace import FileChange

# A `Change` is applied. A `FileChange` is taken back: it is all that release 0.1.0 logged of an edit.
type Step = Change | FileChange

_CHANGED = "it was changed since, in the same place"
NOT_KEPT = "its other version is no longer kept, or is only on another machine"
_MIN_LIKENESS = 0.5  # of a file that counts as another one moved


class Plan(Struct):
    current: dict[str, File]
    files: dict[str, File] = {}  # what each path is to hold, where that differs. A conflict is marked in its text
    conflicts: dict[str, str] = {}  # with the reason for each
    unsaved: set[str] = set()  # the paths whose current text is only in an editor

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(Change.of(path, self.current[path].version, file.version) for path, file in self.files.items())

    @property
    def contents(self) -> dict[str, bytes]:
        """The contents of the changes, by their ids."""
        return contents_of(side[path] for path in self.files for side in (self.current, self.files))


class _Conflict(Exception):
    """`best` is what the path should hold for someone to resolve the conflict."""

    def __init__(self, why: str, best: File, deleted: File | None = None) -> None:
        self.why, self.best = why, best
        self.deleted = deleted  # the version that was to be deleted, if the file has been changed instead


def by_path(steps: Iterable[Step]) -> dict[str, list[Step]]:
    """Group steps by their paths, and join each change to the one before where it starts from that one's result."""
    grouped: dict[str, list[Step]] = {}
    for step in steps:
        earlier = grouped.setdefault(step.path, [])
        if (
            isinstance(step, Change)
            and earlier
            and isinstance(last := earlier[-1], Change)
            and last.after == step.before
        ):
            earlier[-1] = Change(step.name, last.before, step.after)
        else:
            earlier.append(step)
    return grouped


def plan_for(steps: Mapping[str, Sequence[Step]], current: dict[str, File], contents: Mapping[str, bytes]) -> Plan:
    """Return the plan that takes each path from its `current` state through its steps."""
    plan, results, not_deleted = Plan(current), dict(current), {}
    for path, its_steps in steps.items():
        try:
            for step in its_steps:
                file = results[path]
                results[path] = _applied(file, step, contents) if isinstance(step, Change) else _reverted(file, step)
        except _Conflict as conflict:
            results[path], plan.conflicts[path] = conflict.best, conflict.why
            if conflict.deleted and step is its_steps[-1]:
                not_deleted[path] = conflict.deleted
    for path, deleted in not_deleted.items():
        _follow_move(path, deleted, results, plan)
    plan.files = {path: file for path, file in sorted(results.items()) if file.version != current[path].version}
    return plan


def _applied(current: File, change: Change, contents: Mapping[str, bytes]) -> File:
    def file(version: Version) -> File:
        if (wanted := content_id(version)) is None:
            return File(version)
        if (data := current.data if wanted == content_id(current.version) else contents.get(wanted)) is None:
            raise _Conflict(NOT_KEPT, current)
        return File(version, data)

    if current.version == change.after or change.before == change.after:
        return current
    if current.version == change.before:
        return file(change.after)
    theirs = file(change.after)
    try:
        base = file(change.before)
    except _Conflict:
        raise _Conflict("it was changed since, and the version to merge from is not kept", theirs) from None
    return _merged(base, current, theirs)


def _merged(base: File, ours: File, theirs: File) -> File:
    if gap_of(ours.version):
        raise _Conflict("it is now too large, or cannot be read", ours)
    if not (base.mode or theirs.mode):  # only an empty folder comes or goes
        return ours if ours.mode else theirs
    if not (ours.mode or (base.mode and theirs.mode)):
        return theirs
    if not ours.mode:
        raise _Conflict("it was deleted since", theirs)
    if not theirs.mode:
        raise _Conflict("it was changed since, and would be deleted", ours, deleted=base)
    if base.parts or ours.parts or theirs.parts:
        raise _Conflict("it was changed since, and is too large to merge", theirs)
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if base.mode and (base.data == theirs.data or ours.data == theirs.data):
        return File.of(mode, ours.data)
    if base.mode and base.data == ours.data:
        return File.of(mode, theirs.data)
    old, our_text, their_text = (None if each.mode == LINK else decode_file(each.data) for each in (base, ours, theirs))
    if old is None or our_text is None or their_text is None:
        raise _Conflict("it was changed since, and is not text", theirs)
    text, is_clean = merge(old, our_text, their_text)
    merged = File.of(mode, encode_file(text, like=ours.data))
    if not is_clean:
        raise _Conflict(_CHANGED, merged)
    return merged


def _follow_move(path: str, deleted: File, results: dict[str, File], plan: Plan) -> None:
    """Resolve the conflict over a changed file that is to be deleted, if it is only to be moved."""
    lines = set(deleted.data.splitlines())

    def likeness(other: str) -> float:
        others = set(results[other].data.splitlines())
        return len(lines & others) / max(len(lines), len(others), 1)

    created = (each for each, file in results.items() if file.mode and not plan.current[each].mode)
    target = max((each for each in created if each not in plan.conflicts), key=likeness, default=None)
    if target and likeness(target) >= _MIN_LIKENESS:
        try:
            results[target] = _merged(deleted, results[path], results[target])
        except _Conflict:
            return
        results[path] = File(None)
        del plan.conflicts[path]


def _reverted(current: File, edit: FileChange) -> File:
    text = decode_file(current.data) if current.mode not in (None, LINK) else None
    if text is None and current.version is not None:
        raise _Conflict("it is no longer a text file", current)
    if (state := None if text is None else fingerprint(text)) == edit.before:
        return current
    if state != edit.after:
        raise _Conflict("it was changed since the agent edited it", current)
    if edit.before is None:
        return File(None)
    if edit.reverse is None:
        raise _Conflict("the text that was removed from it was not kept, as it may have held a secret", current)
    return File.of(current.mode or REGULAR, encode_file(apply(text or "", edit.reverse), like=current.data))
