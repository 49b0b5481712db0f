"""Sharing a session with other processes.

Only the holder of the lease writes the log. The others post what they want to its inbox: a cancel, a change of options,
or word that they are following. The holder reads that at each tick and before each call, and followers read its log.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import anyio

from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.context import Context
from acp_runtime.core.store_watch import POLL_S
from acp_runtime.log.inbox import Item, cancelled_turn
from acp_runtime.ports.options import SessionOptions
from acp_runtime.ports.store import SessionHead

FOLLOW_S = 3  # how long a follower's word holds; it is repeated three times as often
CONFIGURE_WAIT_S = 5

_FOLLOWING = Item("follow", "follow", ())


class Sharing:
    """Acts on other processes' requests while this one holds the lease, and follows their work while it does not."""

    def __init__(
        self,
        context: Context,
        cancel_turn: Callable[[str], None],
        configure: Callable[[Mapping[str, object], str], Awaitable[None]],
    ) -> None:
        self.id = context.id
        self._context, self._journal, self._inbox = context, context.journal, context.inbox
        self._cancel_turn, self._configure = cancel_turn, configure
        self._reading = anyio.Lock(fast_acquire=True)
        self._followed_until = self._announce_at = 0.0

    @property
    def needs_watching(self) -> bool:
        is_followed = self._context.subscribers.is_followed(self.id)
        return not self._context.requests.closed and (self._journal.is_held or is_followed)

    def has_news(self, head: SessionHead) -> bool:
        if self._journal.is_held:
            return head.has_inbox_items or anyio.current_time() < self._followed_until
        return head.last_seq > self._context.state.seq or self._context.state.has_open_work

    async def sync(self) -> None:
        if self._journal.is_held:
            await self.read_requests()
            if anyio.current_time() < self._followed_until and (piece := self._context.feed.take_unlogged()):
                await self._journal.record(piece)
            return
        await self._context.subscribers.drain()
        await self._journal.refresh()
        if self._context.state.run and not self._journal.is_held and anyio.current_time() >= self._announce_at:
            self._announce_at = anyio.current_time() + FOLLOW_S / 3
            await self._inbox.post(_FOLLOWING)

    async def read_requests(self) -> None:
        """Act on the requests in the inbox, if this process holds the lease."""
        if not self._journal.is_held or not any(item.is_request for item in await self._inbox.items()):
            return
        async with self._reading, self._journal.held():
            for item in await self._inbox.items():
                if item.kind == "cancel":
                    self._cancel_turn(cancelled_turn(item))
                    if cancelled_turn(item) in self._context.state.results:
                        await self._inbox.withdraw(item.id)
                elif item.kind == "configure":
                    await self._configure({name: getattr(item.options, name) for name in item.changed}, item.id)
                elif item.kind == "approvals":
                    await self._withdraw_if_unused(item)
                elif item.kind == "follow":
                    self._followed_until = anyio.current_time() + FOLLOW_S
                    await self._inbox.withdraw(item.id)

    async def _withdraw_if_unused(self, mark: Item) -> None:
        """Remove the mark of deferred approvals, unless one waits or is being stored."""
        deferring = self._context.subscribers.deferring
        if not (self._context.state.approvals or deferring.locked()):
            async with deferring:
                await self._inbox.withdraw(mark.id)

    async def request_options(self, options: SessionOptions, changed: tuple[str, ...]) -> None:
        """Have the holder of the lease change options. Even if it is slow, they bind its next call."""
        request = Item(new_id("configure"), "configure", (), options=options, changed=changed)
        await self._inbox.post(request)
        with anyio.move_on_after(CONFIGURE_WAIT_S):
            while any(item.id == request.id for item in await self._inbox.items()):
                await anyio.sleep(POLL_S)
                with suppress(Failure):  # or else the holder has left, and it falls to this process
                    async with self._journal.held():
                        await self.read_requests()
        await self._journal.refresh()
