"""Messages that were sent to a session and are not yet in its log. They are stored, so any process can add one."""

from typing import Literal

import anyio
from msgspec.json import encode

from acp_protocol.values.base import JsonObject, Value, decoder_of
from acp_protocol.values.messages import Content, Text, text_of
from acp_runtime.base.errors import Failure
from acp_runtime.log import events
from acp_runtime.log.journal import Journal
from acp_runtime.ports.options import NO_OVERRIDES, SessionOptions, TurnOverrides
from acp_runtime.ports.store import StoredSession

MAX_ITEMS = 1000


class Item(Value, frozen=True):
    """One waiting message.

    A `prompt` becomes a turn with the item's id. A `steer`, `inject` or `note` joins a turn at its next step.
    A `cancel`, `configure` or `follow` is a request to whichever process holds the lease. `approvals` marks a session
    that has deferred some, and an `answer` is for a call that waits for one. A `relay` passes between a worker and
    its child's parent.
    """

    id: str
    kind: Literal["prompt", "steer", "inject", "note", "cancel", "configure", "follow", "approvals", "answer", "relay"]
    content: tuple[Content, ...]
    output_schema: JsonObject | None = None
    key: str | None = None
    traceparent: str | None = None
    overrides: TurnOverrides = NO_OVERRIDES
    context: str = ""  # what hooks have added
    admitted_as: str | None = None  # as in `Said`
    relayed: JsonObject | None = None
    answer: events.ApprovalAnswered | None = None  # with a `prompt`, it resumes a turn, and its content is not logged
    options: SessionOptions | None = None
    changed: tuple[str, ...] = ()  # the fields of `options` to take

    @property
    def is_request(self) -> bool:
        return self.kind in ("cancel", "configure", "follow", "approvals")

    @property
    def joins(self) -> bool:
        return self.kind in ("steer", "inject", "note")

    def logged(self, turn: str) -> list[events.Event]:
        if self.answer:
            return [self.answer]
        if self.kind == "note":
            return [events.Noted(text_of(self.content), item=self.id)]
        assert self.kind in ("prompt", "steer", "inject")
        said = events.Said(turn, self.id, self.content, self.kind, self.key, self.admitted_as)
        return [said, events.Noted(self.context)] if self.context else [said]


APPROVALS_MARK = Item("approvals", "approvals", ())


def cancel_mark(turn: str) -> Item:
    return Item(f"cancel {turn}", "cancel", ())


def cancelled_turn(mark: Item) -> str:
    return mark.id.removeprefix("cancel ")


async def waiting_in(stored: StoredSession) -> list[Item]:
    return [decoder_of(Item).decode(body) for body in await stored.inbox()]


class Inbox:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._known: dict[str, Item] = {}
        self.arrival_lock = anyio.Lock(fast_acquire=True)  # held while a message is screened, so that none overtakes it
        self.delivery_lock = anyio.Lock(fast_acquire=True)  # while it is held, nothing moves into the log

    async def items(self) -> list[Item]:
        """Return the waiting items, oldest first. They are cached, so that a long queue does not slow each step."""
        ids = await self._journal.stored.inbox_ids()
        if all(item_id in self._known for item_id in ids):
            items = [self._known[item_id] for item_id in ids]
        else:
            items = await waiting_in(self._journal.stored)
        self._known = {item.id: item for item in items}
        return items

    async def post(self, item: Item) -> None:
        if item.kind in ("prompt", "steer", "inject") and len(self._known) >= MAX_ITEMS <= len(await self.items()):
            raise Failure("inbox_full", f"{MAX_ITEMS} messages are already waiting for this session")
        await self._journal.stored.post(item.id, encode(item))
        self._known[item.id] = item

    async def post_note(self, note_id: str, text: str) -> None:
        await self.post(Item(note_id, "note", (Text(text),)))

    async def has_steer(self) -> bool:
        return any(item.kind == "steer" for item in await self.items())

    async def deliver(self, turn: str) -> list[Item]:
        """Move the items that join the next step into the log, and return them."""
        async with self.delivery_lock:
            if joining := [item for item in await self.items() if item.joins]:
                logged = (event for item in joining for event in item.logged(turn))
                await self._journal.record(*logged, consumed=[item.id for item in joining])
            return joining

    async def withdraw(self, item_id: str) -> None:
        """Remove an item unless it is already in the log. Afterwards it is either logged or never will be."""
        with anyio.CancelScope(shield=True):
            async with self.delivery_lock, self._journal.held():
                await self._journal.commit(consumed=[item_id])
