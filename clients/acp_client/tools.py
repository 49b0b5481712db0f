"""Functions that the model may call, and that run in this process."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial, update_wrapper
from inspect import iscoroutinefunction
from typing import Any, Protocol, TypedDict, Unpack, overload

from acp_client.callbacks import describe, invoke
from acp_protocol.sdk.host import CallHostTool
from acp_protocol.sdk.methods import ToolOutcome
from acp_protocol.values.messages import Image
from acp_protocol.values.tools import HostTool
lazy from acp_client.signatures import Signature

Tools = Iterable[Callable[..., Any]]

log = logging.getLogger(__name__)


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    read_only: bool  # it may run in `plan` mode, and beside other such calls
    needs_approval: bool  # each call asks first, in every mode


class Tool[**P, R]:
    """A function with the description and schema that the model sees. It can still be called as before."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        needs_approval: bool = False,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.name = name or getattr(function, "__name__", "")
        if not self.name or not callable(function):
            raise TypeError(f"{function!r} is not a function with a name: use tool(function, name=...)")
        self._function, self._description = function, description
        self._read_only, self._needs_approval = read_only, needs_approval

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Bind to an instance, as any method does."""
        method = self._function.__get__(instance, owner)
        return Tool(method, self.name, self._description, self._read_only, self._needs_approval)

    @cached_property
    def spec(self) -> HostTool:
        description = self._description or self._signature.description
        return HostTool(self.name, description, self._signature.schema, self._read_only, self._needs_approval)

    async def run(self, call: CallHostTool) -> ToolOutcome:
        try:
            work = partial(self._function, **self._signature.bind(call))
            result = await (invoke(work) if iscoroutinefunction(work) else invoke(_call_and_exhaust, work))
            if isinstance(result, AsyncIterator):
                result = await invoke(_collected, result)
            elif isinstance(result, Iterator):  # which a coroutine returned
                result = await invoke(list, result)
            rest, images = _split_images(result)
            success, output = True, "\n".join(map(self._signature.render, rest))
        except (Exception, SystemExit) as error:  # a validator runs outside `invoke`
            log.info("the tool %s failed", self.name, exc_info=True)
            success, output, images = False, describe(error), ()
        output = output.encode(errors="replace").decode()  # file names may hold lone surrogates
        return ToolOutcome(success, output, images)

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.name, self._function)


def _split_images(result: object) -> tuple[list[object], tuple[Image, ...]]:
    """Return the parts of a result that are to be text, and its images. A list has parts only if one is an image."""
    has_parts = isinstance(result, list | tuple) and any(isinstance(part, Image) for part in result)
    parts = result if isinstance(result, list | tuple) and has_parts else [result]
    return [part for part in parts if not isinstance(part, Image)], tuple(p for p in parts if isinstance(p, Image))


def _call_and_exhaust(work: Callable[[], object]) -> object:
    """Call a function, and read any iterator that it returns in this thread, as a database cursor requires."""
    return list(result) if isinstance(result := work(), Iterator) else result


async def _collected(items: AsyncIterator[object]) -> list[object]:
    return [each async for each in items]


class _Decorator(Protocol):
    def __call__[**P, R](self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool[**P, R](function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> object:
    """Make a tool of a function. Its signature gives the schema, and its docstring the descriptions."""
    return partial(Tool, **options) if function is None else Tool(function, **options)


class ToolTable:
    """The tools of each session, by name."""

    def __init__(self) -> None:
        self._tools: dict[str, dict[str, Tool[..., Any]]] = {}

    @contextmanager
    def adding(self, session_id: str, functions: Tools) -> Iterator[tuple[HostTool, ...]]:
        """Add tools while the block registers them with the server, and remove them again if that fails."""
        tools = [each if isinstance(each, Tool) else Tool(each) for each in functions]
        specs = tuple(each.spec for each in tools)
        table = self._tools.setdefault(session_id, {})
        new = {each.name: each for each in tools if each.name not in table}
        table.update(new)
        try:
            yield specs
        except BaseException:
            self.remove(session_id, new)
            raise
        table.update((each.name, each) for each in tools)

    def of(self, session_id: str) -> list[Tool[..., Any]]:
        return [*self._tools.get(session_id, {}).values()]

    def remove(self, session_id: str, names: Iterable[str]) -> None:
        for name in names:
            self._tools.get(session_id, {}).pop(name, None)

    def forget(self, session_id: str) -> None:
        self._tools.pop(session_id, None)

    async def call(self, call: CallHostTool) -> ToolOutcome:
        if found := self._tools.get(call.owner, {}).get(call.name):
            return await found.run(call)
        return ToolOutcome(False, f"the tool {call.name} has been withdrawn")
