"""Running jobs together, one at a time, or as a group that can be cancelled."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure

_ITEMS_BETWEEN_CHECKS = 256
_BATCH_SIZE = 16
_IDLE_CHECK_S, _MAX_IDLE_CHECKS = 0.001, 100


class KeyedLock:
    """A first-come, first-served lock for each key, which exists only while it is held or awaited."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: str) -> anyio.Lock:
        return self._locks.setdefault(key, anyio.Lock(fast_acquire=True))

    def is_held(self, key: str) -> bool:
        return (lock := self._locks.get(key)) is not None and lock.locked()


class Pacer:
    """Lets a burst of jobs begin a few at a time, so that requests and streams are served in between.

    It never limits how many run. While only a few do, it costs nothing.
    """

    def __init__(self) -> None:
        self._running = self._admitted = 0
        self._queue = anyio.Lock(fast_acquire=True)

    async def wait(self) -> None:
        """Wait for a new job's turn to begin."""
        if self._running < _BATCH_SIZE and not self._queue.locked():
            return
        async with self._queue:
            if self._admitted % _BATCH_SIZE == 0:
                await _until_idle()
            self._admitted += 1

    @contextmanager
    def running(self) -> Iterator[None]:
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1


async def _until_idle() -> None:
    """Wait until the event loop has little to do, but not for long."""
    for _ in range(_MAX_IDLE_CHECKS):
        before = time.thread_time()
        await anyio.sleep(_IDLE_CHECK_S)
        if time.thread_time() - before < _IDLE_CHECK_S / 2:
            return


class Later[T]:
    """A job for `together` that keeps its result."""

    value: T

    def __init__(self, job: Callable[[], Awaitable[T]]) -> None:
        self._job = job

    async def __call__(self) -> None:
        self.value = await self._job()


async def together(jobs: Sequence[Callable[[], Awaitable[object]]], *, at_once: bool = True) -> None:
    """Run all the jobs. The first `Failure` cancels the others and is raised as it is, not in a group."""
    if len(jobs) <= 1 or not at_once:
        for job in jobs:
            await job()
        return

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        await job()

    async with task_group() as tasks:
        for job in jobs[1:]:
            tasks.start_soon(run, job)
        await jobs[0]()


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Yield a task group that is cancelled when the block ends. A `Failure` or `OSError` is raised unwrapped."""
    async with task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Yield a task group that raises a `Failure` or `OSError` as it is, not in an exception group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except ExceptionGroup as group:
        if all(isinstance(error, Failure | OSError) for error in group.exceptions):
            raise group.exceptions[0] from None
        raise


class CancelGroup:
    """Blocks of work that can be cancelled together, from another task."""

    def __init__(self) -> None:
        self._open: dict[anyio.CancelScope, anyio.Event] = {}
        self.closed = False

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Run the block in the group. Raises `cancelled` if the group is cancelled or closed."""
        if self.closed:
            raise Failure("cancelled", "the session was closed")
        scope = anyio.CancelScope()
        self._open[scope] = anyio.Event()
        try:
            with scope:
                yield
        finally:
            self._open.pop(scope).set()
        if scope.cancelled_caught:
            raise Failure("cancelled", "the request was cancelled with the session's other work")

    def cancel(self) -> None:
        for scope in self._open:
            scope.cancel()

    async def stop(self) -> None:
        self.cancel()
        for ended in list(self._open.values()):
            await ended.wait()


def until_cancelled[T](items: Iterable[T]) -> Iterator[T]:
    """Yield the items. In a worker thread, raise the cancellation of the task that waits for the thread."""
    for count, item in enumerate(items, 1):
        if count % _ITEMS_BETWEEN_CHECKS == 0:
            with suppress(anyio.NoEventLoopError):  # not in a worker thread
                anyio.from_thread.check_cancelled()
        yield item


async def wait_in_thread[T](block: Callable[[], T]) -> T:
    """Run a call that may block for hours, outside the shared thread pool. A cancellation does not wait for it."""
    return await anyio.to_thread.run_sync(block, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
