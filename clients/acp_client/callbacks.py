"""Calling the user's code, which may be synchronous, without holding up the connection."""

import inspect
import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread


async def invoke(function: Callable[..., Any], /, *arguments: object) -> Any:
    if inspect.iscoroutinefunction(function):
        return await _finish(function(*arguments))
    # Callbacks may wait for each other through the server, so a shared limit on threads could deadlock them.
    # The peer's limit on open requests is the bound.
    result = await anyio.to_thread.run_sync(
        _call_safely, function, *arguments, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
    )
    return await _finish(result) if inspect.isawaitable(result) else result


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _call_safely(function: Callable[..., object], /, *arguments: object) -> Any:
    """Call a function, turning `SystemExit` and the like into errors. They would otherwise end the connection."""
    try:
        return function(*arguments)
    except Exception:
        raise
    except BaseException as error:
        raise RuntimeError(describe(error)) from error


async def _finish(work: Awaitable[object]) -> object:
    try:
        return await work
    except anyio.get_cancelled_exc_class() as cancellation:
        await anyio.lowlevel.checkpoint_if_cancelled()
        # It awaited a cancelled asyncio task. Passing that on would cancel the whole connection.
        raise RuntimeError("something that it waited for was cancelled") from cancellation
    except SystemExit as error:
        raise RuntimeError(describe(error)) from error
