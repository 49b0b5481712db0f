"""Keeping a connection open in a task of its own, so that any task may open it and any may close it."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
import anyio.lowlevel
lazy import trio.lowlevel

from acp_client.errors import ClientClosed

_tasks: set[asyncio.Task[None]] = set()  # asyncio holds its tasks only weakly


class Background[T]:
    """An asynchronous context manager whose block is a task that belongs to no caller."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager
        self._scope = anyio.CancelScope()
        self._entered, self._ending, self._exited = anyio.Event(), anyio.Event(), anyio.Event()
        self._value: T
        self._error: Exception | None = None

    async def enter(self) -> T:
        _start_task(self._hold)
        try:
            await self._entered.wait()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.exit()
            raise
        if self._error:
            raise self._error
        return self._value

    async def exit(self) -> None:
        """End the block, and wait for that. It ends even if the wait is cancelled."""
        self._ending.set()
        if not self._entered.is_set():
            self._scope.cancel()
        await self._exited.wait()

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._manager as self._value:
                    self._entered.set()
                    await self._ending.wait()
        except Exception as error:
            self._error = error
        finally:
            if not self._entered.is_set():
                self._error = self._error or ClientClosed()
            self._entered.set()
            self._exited.set()


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """Return the running event loop, or None if it is trio's."""
    loop = anyio.lowlevel.current_token().native_token
    return loop if isinstance(loop, asyncio.AbstractEventLoop) else None


def _start_task(job: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task outside every task group, which anyio has no way to do."""
    if loop := asyncio_loop():
        _tasks.add(task := loop.create_task(job()))
        task.add_done_callback(_tasks.discard)
    else:
        trio.lowlevel.spawn_system_task(job, context=contextvars.copy_context())
