"""Running Python in pydantic-monty's sandbox, which is a process of its own with no files, network or environment.

The interpreter stops at each call of a name that it does not know. We begin that call, hand back a future, and resolve
the futures when it has nothing else to do. So we choose the order in which a script sees its calls end.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncFutureSnapshot,
    AsyncMonty,
    AsyncNameLookupSnapshot,
    AsyncSnapshot,
    ExternalResult,
    ExternalSettledResult,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    OSPolicy,
    ResourceLimits,
)

from acp_runtime import system
from acp_runtime.core.approval import Deferred
from acp_runtime.ports.tool import ToolError

MAX_COMPUTE_S = 60  # without the time that it waits for calls
MAX_SLEEP_S = 3600  # in all
MAX_MEMORY_BYTES = 256 * 1024 * 1024
_MAX_SUSPENSIONS = 100_000  # calls, waits, sleeps and imports; the limit on calls comes long before

type Answer = ExternalSettledResult


class Answers:
    """The answers that a script has not been given yet, by the number of their call."""

    def __init__(self) -> None:
        self.fresh: dict[int, Answer] = {}  # in the order that the calls ended
        self._logged: dict[int, tuple[int, Answer]] = {}
        self._arrived = anyio.Event()
        self._expected = 0
        self.is_put_off = False  # a call waits for approval, so the script cannot finish in this turn

    def expect(self) -> None:
        """Count a call that has begun, and that will be given to `add` or `put_off`."""
        self._expected += 1

    def add(self, number: int, answer: Answer) -> None:
        self.fresh[number] = answer
        self._expected -= 1
        self._arrived.set()

    def put_off(self) -> None:
        self.is_put_off = True
        self._expected -= 1
        self._arrived.set()

    def add_logged(self, position: int, number: int, answer: Answer) -> None:
        """Add the answer to a call that ended in an earlier run, at this position in the log."""
        self._logged[position] = number, answer

    async def take(self) -> dict[int, Answer]:
        """Wait for some answers. Logged ones come first and one by one, so that the script takes its earlier path.

        Raises `Deferred` if only calls that were put off are left.
        """
        if self._logged:
            return dict([self._logged.pop(min(self._logged))])
        while not self.fresh:
            if self.is_put_off and not self._expected:
                raise Deferred
            self._arrived = anyio.Event()
            await self._arrived.wait()
        taken, self.fresh = self.fresh, {}
        return taken


class Functions(Protocol):
    """The functions that a script can call."""

    def has(self, name: str) -> bool: ...

    async def begin(self, number: int, name: str, arguments: dict[str, Any]) -> None:
        """Begin a call, whose answer is added to `Answers`. Raises `ToolError` to end the script."""


class Interpreter:
    """Runs one script. Sleeps run in `tasks`."""

    def __init__(self, functions: Functions, answers: Answers, tasks: TaskGroup) -> None:
        self._functions, self._answers, self._tasks = functions, answers, tasks
        self._slept = 0.0

    async def run(self, code: str, *, seed: str, now: datetime, on_print: Callable[[str], None]) -> None:
        """Run the code until it ends or is put off, or raise `ToolError` with its traceback. A cancel kills it.

        `random` starts from `seed` and the clock stands at `now`, so that a second run makes the same calls.
        """
        limits = ResourceLimits(
            max_feed_duration_secs=MAX_COMPUTE_S, max_memory=MAX_MEMORY_BYTES, max_suspensions=_MAX_SUSPENSIONS
        )
        policy = OSPolicy(datetime=now, random_start={"seed": seed}, sleep="call_host")
        try:
            pool = AsyncMonty(min_processes=0, max_processes=1)
            async with pool, pool.checkout(limits=limits, os_policy=policy) as session:
                assert session.worker_pid
                with system.ending_with_us(session.worker_pid):  # a busy one would not notice that we are gone
                    # The last expression's value would be sent back, however large, and is of no use.
                    stop = await session.feed_start(f"{code}\nNone", print_callback=lambda _, text: on_print(text))
                    while not isinstance(stop, MontyComplete):
                        stop = await self._go_on(stop)
        except Deferred:
            return
        except (MontyRuntimeError, MontySyntaxError) as error:
            raise ToolError(error.display()) from None
        except MontyError as error:
            raise ToolError(f"The interpreter stopped: {error}") from None

    async def _go_on(
        self, stop: AsyncFunctionSnapshot | AsyncFutureSnapshot | AsyncNameLookupSnapshot
    ) -> AsyncSnapshot:
        if isinstance(stop, AsyncFutureSnapshot):
            return await stop.resume(await self._answers.take())
        if isinstance(stop, AsyncNameLookupSnapshot):
            name = stop.variable_name
            return await (stop.resume(value=_function_called(name)) if self._functions.has(name) else stop.resume())
        if not stop.is_os_function:
            return await stop.resume(await self._call(stop))
        if stop.function_name in ("asyncio.sleep", "time.sleep"):
            return await stop.resume(await self._sleep(stop))
        return await stop.resume_not_handled()

    async def _call(self, call: AsyncFunctionSnapshot) -> ExternalResult:
        name = call.function_name
        if not self._functions.has(name):
            return {"exception": NameError(f"name {name!r} is not defined, and is no tool that a script can call")}
        if call.args:
            return {"exception": TypeError(f"{name}() takes only keyword arguments")}
        await self._functions.begin(call.call_id, name, call.kwargs)
        return {"future": ...}

    async def _sleep(self, call: AsyncFunctionSnapshot) -> ExternalResult:
        seconds, number = max(0.0, call.args[0]), call.call_id
        self._slept += seconds
        if self._slept > MAX_SLEEP_S:
            raise ToolError(f"A script may sleep for {MAX_SLEEP_S:,} s in all.")
        if call.function_name == "time.sleep":
            await anyio.sleep(seconds)
            return {"return_value": None}

        async def wake() -> None:
            await anyio.sleep(seconds)
            self._answers.add(number, {"return_value": None})

        self._answers.expect()
        self._tasks.start_soon(wake)
        return {"future": ...}


def _function_called(name: str) -> Callable[[], None]:
    """Return a stand-in for a tool that is used as a value. The interpreter keeps only its name."""

    def function() -> None: ...

    function.__name__ = name
    return function
