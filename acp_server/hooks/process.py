"""Runs a hook's command. When it exits, the processes that it left running are ended."""

from collections.abc import Mapping, Sequence
lazy import tempfile

import anyio
from msgspec import Struct

from acp_runtime.system.processes import Child, Pipe, exit_code

MAX_OUTPUT_BYTES = 16 * 2**20  # a changed input may hold a whole file


class HookError(Exception):
    """A hook failed. The message is written to follow the hook's name, as in "timed out after 5 s"."""


class Exit(Struct, frozen=True):
    code: int
    stdout: str
    stderr: str


async def run(argv: Sequence[str], cwd: str, env: Mapping[str, str], hook_input: bytes, timeout_s: float) -> Exit:
    """Run a command to its end. Raises `OSError` or `ValueError` if it cannot be started."""
    with tempfile.TemporaryFile() as stdin:  # unlike a pipe, it cannot fill up when the script does not read
        stdin.write(hook_input)
        stdin.seek(0)
        child = Child(argv, cwd, env, stdin=stdin.fileno())
    try:
        with anyio.move_on_after(timeout_s):
            return await _collect_output(child)
        raise HookError(f"timed out after {timeout_s:g} s")
    finally:
        await child.terminate()


async def _collect_output(child: Child) -> Exit:
    outputs = {child.stdout: bytearray(), child.stderr: bytearray()}

    async def gather(pipe: Pipe, output: bytearray) -> None:
        while len(output) <= MAX_OUTPUT_BYTES:
            if not (data := await pipe.receive()):
                return
            output += data
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for pipe, output in outputs.items():
            tasks.start_soon(gather, pipe, output)
        status = await child.wait()
        tasks.cancel_scope.cancel()
    if any(len(output) > MAX_OUTPUT_BYTES for output in outputs.values()):
        raise HookError(f"printed more than {MAX_OUTPUT_BYTES >> 20} MB")
    texts = ((output + pipe.take()).decode("utf-8-sig", "replace").strip() for pipe, output in outputs.items())
    return Exit(exit_code(status), *texts)
