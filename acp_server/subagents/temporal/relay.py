"""Messages between a parent and a worker, sent through the child's stored inbox. Only the worker removes them."""

from collections.abc import Iterable

import msgspec

from acp_protocol.values.base import Value
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.tools import Mode, ToolFilter
from acp_runtime.base.ids import new_id
from acp_runtime.log.inbox import Inbox, Item


class _Relayed(Value, frozen=True, tag=True):
    pass


class Bind(_Relayed, frozen=True):
    mode: Mode
    directories: tuple[str, ...]
    tool_filter: ToolFilter


class Cancel(_Relayed, frozen=True):
    turn: str


class Exhausted(_Relayed, frozen=True):
    """The tree's budget is used up."""

    turn: str
    reason: str | None


class MayCall(_Relayed, frozen=True):
    request: RequestApproval
    grants_count: bool  # what the user "always allows" may answer it


class MayDelegate(_Relayed, frozen=True):
    """Asks to start a subagent, since the parent keeps the count for the whole tree."""


class StillAsking(_Relayed, frozen=True):
    question: str


class Answer(_Relayed, frozen=True):
    question: str
    yes: bool
    refusal: str | None = None  # why not, unless it is the user who said no


Question = MayCall | MayDelegate
Message = Bind | Cancel | Exhausted | Question | StillAsking | Answer


async def send(inbox: Inbox, message: Message, item_id: str | None = None) -> None:
    """Post a message to the inbox, unless one with the same id is waiting there."""
    await inbox.post(Item(item_id or new_id("relay"), "relay", (), relayed=msgspec.to_builtins(message)))


def messages(items: Iterable[Item]) -> dict[str, Message]:
    """Return the relayed messages among an inbox's items, by id, oldest first."""
    return {item.id: msgspec.convert(item.relayed, Message) for item in items if item.kind == "relay"}
