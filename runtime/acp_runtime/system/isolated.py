"""Running a function in a process of its own, for work whose time depends on untrusted input.

A thread cannot be stopped, and shares the GIL with the event loop. A process is killed when its caller is cancelled.
anyio's `to_process` is not used because its workers import modules from the current folder, which may be a project's.
"""

import os
import pickle
import pkgutil
import sys
import threading
from contextlib import suppress

import anyio
import msgspec
from anyio.lowlevel import RunVar

from acp_runtime.base.errors import Failure, Reason
from acp_runtime.base.text import well_formed
from acp_runtime.system.processes import ServerProcess

MAX_PROCESSES = 8
MAX_MEMORY_BYTES = 2 * 2**30

_COMMAND = sys.executable, "-P", "-m", "acp_runtime.system.isolated"  # -P: import nothing from the current folder
_slots = RunVar[anyio.Semaphore]("isolated processes")


class _Reply(msgspec.Struct):
    text: str
    failure_reason: Reason | None = None  # with one, the text is the failure's message


async def run_isolated(function: str, *arguments: object, timeout_s: float) -> str:
    """Call a function, named as `module:name`, and return its text. Raises its `Failure`, or `TimeoutError`."""
    request = pickle.dumps((function, arguments))
    if (slots := _slots.get(None)) is None:
        _slots.set(slots := anyio.Semaphore(MAX_PROCESSES))
    async with slots:
        process = ServerProcess(_COMMAND, None, None, "tool_failed")
        try:
            with anyio.fail_after(timeout_s):
                await process.send(request)
                reply = msgspec.json.decode(b"".join([data async for data in process]), type=_Reply)
        except BrokenPipeError, msgspec.DecodeError:
            raise Failure("tool_failed", "A worker process ended with no result.") from None
        finally:
            await process.terminate()
    if reply.failure_reason:
        raise Failure(reply.failure_reason, reply.text)
    return reply.text


def _serve() -> None:
    if sys.platform == "linux":  # the others do not enforce it
        import resource

        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    function, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        reply = _Reply(well_formed(pkgutil.resolve_name(function)(*arguments)))
    except Failure as failure:
        reply = _Reply(well_formed(failure.message), failure.reason)
    except Exception as error:
        reply = _Reply(well_formed(f"A worker process failed: {error!r:.200}"), "tool_failed")
    sys.stdout.buffer.write(msgspec.json.encode(reply))
    sys.stdout.buffer.flush()
    os._exit(0)  # without freeing a large document piece by piece


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent sends nothing more, so this returns only when it is gone
    os._exit(1)


if __name__ == "__main__":
    _serve()
