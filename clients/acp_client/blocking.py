"""The blocking client: the asynchronous one, run in a thread of its own.

Each class here wraps an asynchronous one, from which its methods take their signatures and their docs. Those
with a typed result are written out, since type checkers lose a type variable's default in a wrapper.
"""

import atexit
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any, Concatenate, Self, Unpack, overload

from anyio.from_thread import BlockingPortal, start_blocking_portal

from acp_client.client import AsyncClient, ClientOptions
from acp_client.errors import ClientClosed
from acp_client.events import Event, EventStream, Recording
from acp_client.inputs import ApprovalOptions, Prompt, SubagentOptions, TurnOptions
from acp_client.results import OutputType, Result
from acp_client.session import AsyncSession
from acp_client.subagent import AsyncSubagent
from acp_client.turn import AsyncTurn


class _Loop:
    """The event loop's thread, as other threads see it."""

    def __init__(self) -> None:
        self._portal: BlockingPortal | None = None
        self._thread: int | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with start_blocking_portal(name="acp_client") as portal:
            self._portal, self._thread = portal, portal.call(threading.get_ident)
            try:
                yield
            finally:
                self._portal = None

    def refuse_own_thread(self) -> None:
        if self._portal and threading.get_ident() == self._thread:
            raise RuntimeError("an async callback cannot block: use `.aio`, as in `await session.aio.tools()`")

    def call[R](self, function: Callable[[], Awaitable[R]]) -> R:
        if self._portal is None:
            raise ClientClosed
        self.refuse_own_thread()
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
    """An iterator of events, each read once."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if not self.aio.ready and not self._loop.call(self.aio.fill):
            raise StopIteration
        return self.aio.ready.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ClientClosed):
            self.close()

    close = _blocking(EventStream.close)


def _iterate(recording: Recording, loop: _Loop) -> Iterator[Event]:
    async def take_reader() -> EventStream:
        return recording.take_reader()

    reader = loop.call(take_reader)
    try:
        for event in Events(reader, loop):  # noqa: UP028, since `yield from` would close the reader with this loop
            yield event
    finally:
        recording.return_reader(reader)


class Turn[T = str](_Blocking[AsyncTurn[T]]):
    """A running turn. Iterate over it for its events and its subagents'; it runs whether or not you do."""

    @property
    def id(self) -> str:
        return self.aio.id

    def __iter__(self) -> Iterator[Event]:
        return _iterate(self.aio._events, self._loop)

    def result(self) -> Result[T]:
        """Wait for the turn to end, and return its result. Raises `TurnFailed` if it ends in an error."""
        return self._loop.call(self.aio.result)

    steer = _blocking(AsyncTurn.steer)
    inject = _blocking(AsyncTurn.inject)
    cancel = _blocking(AsyncTurn.cancel)


class Subagent[T = str](_Blocking[AsyncSubagent[T]]):
    """A subagent. Iterate over it for the events of its latest work, until it is idle."""

    @property
    def id(self) -> str:
        return self.aio.id

    def __iter__(self) -> Iterator[Event]:
        return _iterate(self.aio._events, self._loop)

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

    def run[T = str](self, prompt: Prompt, *, output: OutputType[T] = str, **options: Unpack[TurnOptions]) -> Result[T]:
        """Run a turn to its end. Raises `TurnFailed` if that is an error. Interrupting this call cancels the turn."""
        return self._loop.call(lambda: self.aio.run(prompt, output=output, **options))

    def start[T = str](self, prompt: Prompt, *, output: OutputType[T] = str, **options: Unpack[TurnOptions]) -> Turn[T]:
        """Queue a turn, and return once it is stored."""
        return Turn(self._loop.call(lambda: self.aio.start(prompt, output=output, **options)), self._loop)

    def turn[T = str](self, turn_id: str, *, output: OutputType[T] = str) -> Turn[T]:
        """Return a turn that was started earlier. If it is still queued, it now runs."""
        return Turn(self._loop.call(lambda: self.aio.turn(turn_id, output=output)), self._loop)

    def answer_approval[T = str](
        self, approval_id: str, approved: bool, *, output: OutputType[T] = str, **options: Unpack[ApprovalOptions]
    ) -> Turn[T]:
        """Answer a deferred request, and return the turn in which the work goes on. Add your tools first."""
        turn = self._loop.call(lambda: self.aio.answer_approval(approval_id, approved, output=output, **options))
        return Turn(turn, self._loop)

    def start_subagent[T = str](
        self, prompt: Prompt, *, output: OutputType[T] = str, **options: Unpack[SubagentOptions]
    ) -> Subagent[T]:
        """Start a child, which works in the background."""
        return Subagent(self._loop.call(lambda: self.aio.start_subagent(prompt, output=output, **options)), self._loop)

    follow = _blocking(AsyncSession.follow)
    approvals = _blocking(AsyncSession.approvals)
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
    subagents = _blocking(AsyncSession.subagents)


class Client(_Blocking[AsyncClient]):
    """`with Client() as client:` runs a server for the length of the block. Any thread may use it."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        super().__init__(AsyncClient(**options), _Loop())
        self._lock = threading.Lock()
        self._opened: ExitStack | None = None

    def open(self) -> Self:
        """Start the server, without a `with` block. It runs until `close`, or until this program exits."""
        with self._lock, ExitStack() as stack:
            if self._opened:
                raise RuntimeError("the client is already open")
            stack.enter_context(self._loop.running())
            stack.callback(self._loop.call, self.aio.close)
            self._loop.call(self.aio.open)
            atexit.register(self.close)
            stack.callback(atexit.unregister, self.close)
            self._opened = stack.pop_all()
        return self

    def close(self) -> None:
        """End the server, which interrupts its work and saves it. A listener is only left, and its turns go on."""
        self._loop.refuse_own_thread()
        with self._lock:
            opened, self._opened = self._opened, None
            if opened:
                opened.close()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def resume_subagent[T = str](self, subagent_id: str, *, output: OutputType[T] = str) -> Subagent[T]:
        """Open a stored child, to wait for it or to send it more."""
        return Subagent(self._loop.call(lambda: self.aio.resume_subagent(subagent_id, output=output)), self._loop)

    create_session = _blocking(AsyncClient.create_session)
    resume_session = _blocking(AsyncClient.resume_session)
    sessions = _blocking(AsyncClient.sessions)
    approvals = _blocking(AsyncClient.approvals)
    subagent_providers = _blocking(AsyncClient.subagent_providers)
    watch = _blocking(AsyncClient.watch)


_BLOCKING_CLASSES: dict[type, type[_Blocking[Any]]] = {AsyncSession: Session, EventStream: Events}
