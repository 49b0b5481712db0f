"""Waiting in a thread for what the event loop cannot watch."""

from collections.abc import Callable

import anyio


async def wait_in_thread[T](block: Callable[[], T]) -> T:
    """It may block for hours, so it takes no place in the shared pool, and a cancellation does not wait for it."""
    return await anyio.to_thread.run_sync(block, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
