"""What the core needs from the guides and rules that apply only to some files."""

from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct


class Guidance(Struct, frozen=True):
    """Instructions for the model, by the resolved path of their file, and notices about what was left out."""

    texts: dict[str, str]
    notices: tuple[str, ...]


class GuideFinder(Protocol):
    async def for_paths(self, roots: Sequence[str], paths: Collection[str]) -> Guidance:
        """Return the instructions for files that were read or written."""
