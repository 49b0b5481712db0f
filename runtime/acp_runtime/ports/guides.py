"""What the core needs from the guides and rules that apply only to some files."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec import Struct


class Guidance(Struct, frozen=True):
    """Instructions for the model, by the resolved path of their file, and notices about what was left out."""

    texts: dict[str, str]
    notices: tuple[str, ...]


class GuideFinder(Protocol):
    def for_paths(self, roots: Sequence[str], paths: Iterable[str]) -> Guidance:
        """Return the instructions for files that were read or written. This blocks, so call it in a thread."""
