"""Work in threads: waiting for what the event loop cannot watch, and long loops that stop at a cancel."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import anyio

T = TypeVar("T")

_ITEMS_BETWEEN_CHECKS = 256


async def wait_in_thread(block: Callable[[], T]) -> T:
    """It may block for hours, so it takes no place in the shared pool, and a cancellation does not wait for it."""
    return await anyio.to_thread.run_sync(block, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


def until_cancelled(items: Iterable[T]) -> Iterator[T]:
    """Yield the items. In a worker thread, raise the cancellation of the task that waits for the thread."""
    for count, item in enumerate(items, 1):
        if count % _ITEMS_BETWEEN_CHECKS == 0:
            with suppress(anyio.NoEventLoopError):  # not in a worker thread
                anyio.from_thread.check_cancelled()
        yield item
