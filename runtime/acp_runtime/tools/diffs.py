"""What the user is shown of a change."""

from acp_protocol.values.tools import Diff
from acp_runtime.workspace.delta import common_ends
from acp_runtime.workspace.text import BOM, well_formed

MAX_DIFF_CHARS = 128 * 1024
CONTEXT_LINES = 3
_MAX_CONTEXT_CHARS = 2000


def diff_of(path: str, old: str | None, new: str) -> Diff:
    """The whole of both texts or, when they are large, the region that differs."""
    first_line, whole_lines = 1, True
    if old is not None and max(len(old), len(new)) > MAX_DIFF_CHARS:
        start, spare = _unchanged_ends(old, new)
        first_line += old.count("\n", 0, start)
        whole_lines = all(at in (0, len(old)) or old[at - 1] == "\n" for at in (start, len(old) - spare))
        old, new = old[start : len(old) - spare], new[start : len(new) - spare]
    uncut = whole_lines and max(len(old or ""), len(new)) <= MAX_DIFF_CHARS
    return Diff(path, None if old is None else _displayable(old), _displayable(new), first_line if uncut else None)


def _displayable(text: str) -> str:
    note = "\n[The rest is too large to show.]\n" if len(text) > MAX_DIFF_CHARS else ""
    return well_formed(text[:MAX_DIFF_CHARS].removeprefix(BOM)) + note


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """How much can go from the start and from the end of both, leaving some lines of context."""
    prefix, suffix = common_ends(old, new)
    before = old[max(prefix - _MAX_CONTEXT_CHARS, 0) : prefix].split("\n")[-CONTEXT_LINES - 1 :]
    after = old[len(old) - suffix :][:_MAX_CONTEXT_CHARS].split("\n")[: CONTEXT_LINES + 1]
    return prefix - len("\n".join(before)), max(suffix - len("\n".join(after)) - 1, 0)
