"""The files that the model has read or written whole, so that it overwrites no change that it has not seen."""

import re


class Sightings:
    def __init__(self) -> None:
        self._known: dict[str, set[int]] = {}  # every version, since an undo brings back an earlier one

    def saw(self, path: str, text: str) -> None:
        self._known.setdefault(path, set()).add(_digest(text))

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    def changed(self, path: str, old: str, new: str, *, whole: bool) -> None:
        """An edit shows the model nothing of the rest of a file."""
        if whole or (path in self._known and not self.has_changed(path, old)):
            self.saw(path, old)
            self.saw(path, new)

    def has_changed(self, path: str, text: str) -> bool:
        return path in self._known and _digest(text) not in self._known[path]


def _digest(text: str) -> int:
    """Without what reading and editing decode in different ways."""
    return hash(text if text.isascii() else re.sub("[\ufeff\ufffd\ud800-\udfff]", "", text))
