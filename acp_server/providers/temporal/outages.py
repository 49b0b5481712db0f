"""Waiting for a store that is away for longer than its own calls wait."""

from collections.abc import Awaitable, Callable

import anyio

from acp_runtime.failure import Failure


async def despite_outage(work: Callable[[], Awaitable[object]], pause_s: float) -> None:
    """Again and again while the store fails. Any other `Failure` is raised."""
    while True:
        try:
            await work()
            return
        except Failure as failure:
            if failure.reason != "store_failed":
                raise
        await anyio.sleep(pause_s)
