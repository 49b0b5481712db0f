"""Changes as a unified diff that `git apply` takes, and as words for a person or a model."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from anyio import to_thread

from acp_protocol.values.progress import ChangedFile
from acp_protocol.values.tools import Diff
from acp_runtime.base.hunks import hunks
from acp_runtime.base.paths import shortened, slashed
from acp_runtime.base.text import escape_controls, is_binary, well_formed
from acp_runtime.core.changes.contents import Contents
from acp_runtime.core.changes.plan import by_path, plan_for
from acp_runtime.ports.checkpoints import MAX_FILE_BYTES, Change, File, Gap, content_id

MAX_PATCH_BYTES = 16 * 2**20
MAX_NAMED = 50  # files in one list

_GAPS: dict[Gap, str] = {
    "ignored": "ignored files",
    "large": f"files over {MAX_FILE_BYTES >> 20} MB",
    "unreadable": "files that could not be read",
    "repository": "the repository's own state, such as its commits, branches and index",
    "late": "files that were changed again after a crash",
    "outside": "what changed outside the workspace",
    "shared": "files that changed after the turn, perhaps by hand, while a background job ran",
    "unwatched": "what commands did while there were no checkpoints",
}


class SessionDiff(NamedTuple):
    patch: str
    changes: tuple[ChangedFile, ...]


async def patch_of(changes: Sequence[Change], contents: Contents, cwd: str) -> str:
    """Return the patch for a series of changes, without what others changed in between and without secrets."""
    steps = by_path(change.reversed() for change in reversed(changes) if not change.gap)
    undoing = {path: [step for step in each if isinstance(step, Change)] for path, each in steps.items()}
    known = await contents.get({each for steps in undoing.values() for step in steps for each in step.content_ids})
    shown = await contents.showable((step for steps in undoing.values() for step in steps), known)

    def render() -> str:
        parts, room = [], MAX_PATCH_BYTES
        for path, steps in sorted(undoing.items()):
            new, old = (File(v, known.get(content_id(v) or "", b"")) for v in (steps[0].before, steps[-1].after))
            is_shown = room > 0 and all(shown.issuperset(step.content_ids) for step in steps)
            if is_shown and not (plan := plan_for({path: steps}, {path: new}, known)).conflicts:
                old = plan.files.get(path, new)
            if old.version != new.version and (old.mode or new.mode):
                parts.append("".join(_file_patch(slashed(shortened(path, cwd)).lstrip("/"), old, new, is_shown)))
                room -= len(parts[-1])
        return "".join(parts)

    return await to_thread.run_sync(render)


def _file_patch(name: str, old: File, new: File, is_shown: bool) -> Iterator[str]:
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    yield f"diff --git {a} {b}\n"
    if not (old.mode and new.mode):
        yield f"new file mode {new.git_mode}\n" if new.mode else f"deleted file mode {old.git_mode}\n"
    elif old.git_mode != new.git_mode:
        yield f"old mode {old.git_mode}\nnew mode {new.git_mode}\n"
    a, b = a if old.mode else "/dev/null", b if new.mode else "/dev/null"
    if content_id(old.version) == content_id(new.version):
        return
    if not is_shown:
        yield f"Files {a} and {b} differ, and are not shown: they may hold secrets, or are too large or not kept\n"
    elif None in (texts := [_utf8(old.data), _utf8(new.data)]):
        yield f"Binary files {a} and {b} differ\n"
    elif old.data or new.data:
        yield f"--- {a}\n+++ {b}\n"
        for hunk in hunks(Diff(name, texts[0], texts[1] or "")):
            yield hunk.header + "\n"
            yield from (
                line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in hunk.lines
            )


def _utf8(data: bytes) -> str | None:
    try:
        return None if is_binary(data) else data.decode()
    except UnicodeDecodeError:
        return None


def _quoted(name: str) -> str:
    """Return a name as git spells it, in quotes if it has anything that could be misread."""
    if name.isprintable() and not {*name} & {*'"\\ '}:
        return name
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def listed(names: Collection[str], separator: str = ", ") -> str:
    """Return the first of the names, safe to show, and how many more there are."""
    shown = [escape_controls(well_formed(name)).replace("\n", "\\n") for name in list(names)[:MAX_NAMED]]
    return separator.join([*shown, *([f"and {len(names) - len(shown):,} more"] if len(names) > len(shown) else [])])


def describe(files: Iterable[ChangedFile], cwd: str) -> str:
    return listed([f"{shortened(file.path, cwd)} ({file.kind})" for file in files])


def gaps_in(changes: Iterable[Change], cwd: str) -> list[str]:
    """Return a phrase for each kind of change that checkpoints do not cover, with its paths."""
    paths: dict[Gap, dict[str, None]] = {}
    for change in changes:
        if change.gap:
            paths.setdefault(change.gap, {})[shortened(change.path, cwd)] = None
    return [_GAPS[gap] + ("" if gap == "unwatched" else f" ({listed(names)})") for gap, names in paths.items()]
