"""The blocking client: the asynchronous one, run in a thread of its own.

Each class here wraps an asynchronous one, from which its methods take their signatures and their docs.
"""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Self, Unpack, overload

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from acp_client.client import AsyncClient, ClientOptions
from acp_client.errors import ClientClosed
from acp_client.events import Event, EventStream
from acp_client.results import Result
from acp_client.session import AsyncSession
from acp_client.subagent import AsyncSubagent
from acp_client.turn import AsyncTurn


class _Loop:
    """The event loop's thread, as other threads see it."""

    def __init__(self) -> None:
        self._portal: BlockingPortal | None = None
        self._thread: int | None = None

    @contextmanager
    def running(self, client: AsyncClient) -> Iterator[None]:
        with start_blocking_portal(name="acp_client") as portal:
            self._thread = portal.call(threading.get_ident)
            block = portal.wrap_async_context_manager(client)
            block.__enter__()
            self._portal = portal
            try:
                yield
            finally:
                try:
                    block.__exit__(None, None, None)  # the caller's exception stays in the caller's thread
                finally:
                    self._portal = None

    def call[R](self, function: Callable[[], Awaitable[R]]) -> R:
        if self._portal is None:
            raise ClientClosed
        if threading.get_ident() == self._thread:
            raise RuntimeError("an async callback cannot block: use `.aio`, as in `await session.aio.tools()`")
        future = self._portal.start_task_soon(function)
        try:
            return future.result()
        finally:
            future.cancel()  # if it is not done, we were interrupted


class _Blocking[A]:
    def __init__(self, aio: A, loop: _Loop) -> None:
        self.aio = aio  # for async tools and capabilities, which run in the client's own event loop
        self._loop = loop


type _Method[**P, R] = Callable[Concatenate[Any, P], R]


@overload
def _blocking[**P](method: _Method[P, Awaitable[AsyncSession]]) -> _Method[P, Session]: ...
@overload
def _blocking[**P, T = str](method: _Method[P, Awaitable[AsyncTurn[T]]]) -> _Method[P, Turn[T]]: ...
@overload
def _blocking[**P, T = str](method: _Method[P, Awaitable[AsyncSubagent[T]]]) -> _Method[P, Subagent[T]]: ...
@overload
def _blocking[**P](method: _Method[P, Awaitable[EventStream]]) -> _Method[P, Events]: ...
@overload
def _blocking[**P, R](method: _Method[P, Awaitable[R]]) -> _Method[P, R]: ...
def _blocking(method: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: _Blocking[Any], /, *args: object, **kwargs: object) -> object:
        result = self._loop.call(partial(method, self.aio, *args, **kwargs))
        wrapper = _BLOCKING_CLASSES.get(type(result))
        return wrapper(result, self._loop) if wrapper else result

    return call


class Events(_Blocking[EventStream]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if not self.aio.ready and not self._loop.call(self.aio.fill):
            raise StopIteration
        return self.aio.ready.popleft()


class Turn[T = str](_Blocking[AsyncTurn[T]]):
    """A running turn. Iterate over it for its events and its subagents'; it runs whether or not you do."""

    @property
    def id(self) -> str:
        return self.aio.id

    def __iter__(self) -> Events:
        return Events(aiter(self.aio), self._loop)

    def result(self) -> Result[T]:
        """Wait for the turn to end, and return its result. Raises `TurnFailed` if it ends in an error."""
        return self._loop.call(self.aio.result)

    steer = _blocking(AsyncTurn.steer)
    inject = _blocking(AsyncTurn.inject)
    cancel = _blocking(AsyncTurn.cancel)


class Subagent[T = str](_Blocking[AsyncSubagent[T]]):
    @property
    def id(self) -> str:
        return self.aio.id

    def wait(self) -> Result[T]:
        """Wait until it is idle, and return its latest result. Raises `TurnFailed` if that is an error."""
        return self._loop.call(self.aio.wait)

    send = _blocking(AsyncSubagent.send)
    diff = _blocking(AsyncSubagent.diff)
    cancel = _blocking(AsyncSubagent.cancel)


class Session(_Blocking[AsyncSession]):
    @property
    def id(self) -> str:
        return self.aio.id

    run = _blocking(AsyncSession.run)
    start = _blocking(AsyncSession.start)
    turn = _blocking(AsyncSession.turn)
    steer = _blocking(AsyncSession.steer)
    inject = _blocking(AsyncSession.inject)
    cancel = _blocking(AsyncSession.cancel)
    configure = _blocking(AsyncSession.configure)
    fork = _blocking(AsyncSession.fork)
    compact = _blocking(AsyncSession.compact)
    undo = _blocking(AsyncSession.undo)
    redo = _blocking(AsyncSession.redo)
    diff = _blocking(AsyncSession.diff)
    events = _blocking(AsyncSession.events)
    close = _blocking(AsyncSession.close)
    delete = _blocking(AsyncSession.delete)
    tools = _blocking(AsyncSession.tools)
    add_tools = _blocking(AsyncSession.add_tools)
    remove_tools = _blocking(AsyncSession.remove_tools)
    call_tool = _blocking(AsyncSession.call_tool)
    start_subagent = _blocking(AsyncSession.start_subagent)
    subagents = _blocking(AsyncSession.subagents)


class Client(_Blocking[AsyncClient], anyio.ContextManagerMixin):
    """`with Client() as client:` runs a server for the length of the block. Any thread may use it."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        super().__init__(AsyncClient(**options), _Loop())

    @contextmanager
    def __contextmanager__(self) -> Iterator[Self]:
        with self._loop.running(self.aio):
            yield self

    create_session = _blocking(AsyncClient.create_session)
    resume_session = _blocking(AsyncClient.resume_session)
    sessions = _blocking(AsyncClient.sessions)
    resume_subagent = _blocking(AsyncClient.resume_subagent)
    subagent_providers = _blocking(AsyncClient.subagent_providers)
    watch = _blocking(AsyncClient.watch)


_BLOCKING_CLASSES: dict[type, type[_Blocking[Any]]] = {
    AsyncSession: Session,
    AsyncTurn: Turn,
    AsyncSubagent: Subagent,
    EventStream: Events,
}
