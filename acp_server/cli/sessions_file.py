"""The export format: JSON Lines, written and read a line at a time.

After the `export` line come a session and then its subagents, each as a `session` line with its events, artifacts and
inbox behind it. The `end` line counts the lines before it, so that no loss goes unseen.
"""

from typing import Annotated

from msgspec import Meta, Raw

from acp_protocol.values.base import Value
from acp_runtime.store.sql import MAX_NAME

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00]*$")]
_Seq = Annotated[int, Meta(ge=1, lt=2**62)]
_Time = Annotated[int, Meta(ge=0, lt=2**57)]  # microseconds since 1970, within the years that a date can have


class _Line(Value, frozen=True, tag=str.lower):
    pass


class Export(_Line, frozen=True):
    format: int


class Session(_Line, frozen=True):
    id: _Name
    cwd: str
    updated_at: _Time
    title: str | None = None
    parent: _Name | None = None
    base: tuple[_Name, _Seq] | None = None


class Event(_Line, frozen=True):
    seq: _Seq
    at: _Time
    event: Raw


class Artifact(_Line, frozen=True):
    seq: _Seq
    name: _Name
    data: bytes


class Inbox(_Line, frozen=True):
    id: _Name
    item: Raw


class End(_Line, frozen=True):
    lines: int


AnyLine = Export | Session | Event | Artifact | Inbox | End
