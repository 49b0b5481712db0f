"""The files that the model has read or written whole, so that it overwrites no change that it has not seen."""

import re
from binascii import crc32

from acp_runtime.log.state import State


class Sightings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._known: dict[str, dict[str | None, int]] = {}  # each turn's last digest, since a turn may be undone
        self._paged: dict[str, tuple[int, int]] = {}  # the next line of a reading, and the digest of those before it

    def read(self, path: str, first: int, lines: list[str], *, to_the_end: bool) -> None:
        """Pages count once they have covered the file. `lines` have their ends."""
        following, digest = (1, 0) if first == 1 else self._paged.get(path, (0, 0))
        if not first <= following <= first + len(lines):
            return
        digest = _digest("".join(lines[following - first :]), digest)
        self._paged[path] = first + len(lines), digest
        if to_the_end:
            del self._paged[path]
            self._saw(path, digest)

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    def changed(self, path: str, old: str, new: str, *, whole: bool) -> None:
        """An edit shows the model nothing of the rest of a file."""
        if (paging := self._paged.pop(path, None)) and not whole:
            self._carry_paging_over(path, *paging, old, new)
        if whole or (self._last_seen(path) is not None and not self.has_changed(path, old)):
            self._saw(path, _digest(new))

    def has_changed(self, path: str, text: str) -> bool:
        return (seen := self._last_seen(path)) is not None and seen != _digest(text)

    def _carry_paging_over(self, path: str, following: int, digest: int, old: str, new: str) -> None:
        seen = _lines_before(following, old)
        if _digest(seen) == digest:
            unseen = old[len(seen) :]
            seen = new.removesuffix(unseen) if new.endswith(unseen) else _lines_before(following, new)
            seen = seen[: seen.rfind("\n") + 1]
            self._paged[path] = seen.count("\n") + 1, _digest(seen)

    def _saw(self, path: str, digest: int) -> None:
        by_turn = self._known.setdefault(path, {})
        by_turn.pop(self._state.run, None)
        by_turn[self._state.run] = digest

    def _last_seen(self, path: str) -> int | None:
        by_turn = self._known.get(path, {})
        return next((by_turn[turn] for turn in reversed(by_turn) if turn not in self._state.undone), None)


def _lines_before(number: int, text: str) -> str:
    return text.removesuffix(text.split("\n", number - 1)[-1])


def _digest(text: str, before: int = 0) -> int:
    """Without what reading and editing decode in different ways."""
    return crc32((text if text.isascii() else re.sub("[\ufeff\ufffd\ud800-\udfff]", "", text)).encode(), before)
