"""Child processes: their pipes, ending them with all that they started, and talking to one that is a server."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

import anyio
from anyio.abc import ByteReceiveStream

from acp_runtime import system
from acp_runtime.base.errors import Failure, Reason
from acp_runtime.base.redaction import Secrets
from acp_runtime.base.terminal import COLUMNS, ROWS

GRACE_S = 0.5
_POLL_S = 0.001

_KEPT_BYTES = 16 * 1024


class Pipe:
    """Our end of a pipe from a child. After `close` it reads as ended."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: anyio.CancelScope | None = None
        self.ended = False

    async def wait(self) -> None:
        if self.ended:
            return
        try:
            with anyio.CancelScope() as self._waiting:
                await system.wait_readable(self._descriptor)
        finally:
            self._waiting = None
            if self.ended:
                os.close(self._descriptor)

    def take(self) -> bytes:
        """Return all that is in the pipe now, which may be nothing."""
        if self.ended:
            return b""
        if (data := system.read_available(self._descriptor)) is None:
            self.close()
        return data or b""

    async def receive(self) -> bytes:
        """Return the next bytes, or empty bytes at the end."""
        data = b""
        while not data and not self.ended:
            await self.wait()
            data = self.take()
        return data

    async def receive_all(self) -> bytes:
        data = b""
        while chunk := await self.receive():
            data += chunk
        return data

    async def send(self, data: bytes) -> None:
        """Write to our end of a terminal. It polls, since the descriptor may be closed while it waits."""
        while data and not self.ended:
            with suppress(BlockingIOError):
                data = data[os.write(self._descriptor, data) :]
            await anyio.sleep(_POLL_S)

    def close(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self._waiting:
            # The waiter closes it. On waking it unregisters this number, which must not be a new pipe's by then.
            self._waiting.cancel()
        else:
            os.close(self._descriptor)


_KILLED = -9


class Child:
    """A child process, which never gets our stdin.

    None for `cwd` or `env` means ours. With a `log`, `stderr` reads as empty.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        stdin: int = subprocess.DEVNULL,
        *,
        log: int | None = None,
        inherited: Sequence[int] = (),
        terminal: bool = False,  # in place of its stdin, and of the pipe of its stdout
    ) -> None:
        with ExitStack() as its_ends, ExitStack() as our_ends:

            def connect(ours: int, theirs: int) -> tuple[Pipe, int]:
                its_ends.callback(os.close, theirs)
                our_ends.callback((pipe := Pipe(ours)).close)
                return pipe, theirs

            if terminal:
                ours, stdin, wrapper = system.open_terminal(ROWS, COLUMNS)
                self.stdout, stdout = connect(ours, stdin)
                argv = [*wrapper, *argv]
            else:
                self.stdout, stdout = connect(*system.pipe_from_child())
            self.stderr, stderr = connect(*system.pipe_from_child())
            self._tree = system.ProcessTree(argv, cwd, env, (stdin, stdout, stderr if log is None else log), inherited)
            our_ends.pop_all()
        self._closed = False

    def exit_status(self) -> int | None:
        """Return the exit status, which is negative for a signal, or None while it runs."""
        return self._tree.release() if self._closed else self._tree.exit_status()

    async def wait(self) -> int:
        """Wait for the child's exit status. Its descendants may keep running, and hold its pipes."""
        if not self._closed:
            await self._tree.wait()
        return _KILLED if (status := self.exit_status()) is None else status

    def is_running(self) -> bool:
        """Return whether the child or any of its descendants is running."""
        return not self._closed and self._tree.is_running()

    async def terminate(self) -> None:
        """Give the child and all that it started a moment to remove their lock files, and then close."""
        self._end(force=False)
        with anyio.move_on_after(GRACE_S, shield=True):
            pause = _POLL_S
            while self.is_running():
                await anyio.sleep(pause)
                pause *= 1.5
        await self.aclose()

    async def aclose(self) -> None:
        """Kill whatever is still running, and close the pipes."""
        self._end(force=True)
        self._closed = True
        self.stdout.close()
        self.stderr.close()
        with anyio.move_on_after(GRACE_S, shield=True):
            while self._tree.release() is None:
                await anyio.sleep(_POLL_S)

    def _end(self, *, force: bool) -> None:
        if not self._closed:
            self._tree.end(force=force)


def exit_code(status: int) -> int:
    """Return an exit status as a shell reports it."""
    return status if status >= 0 else 128 - status


class Tail:
    """The end of a stream of any length."""

    def __init__(self) -> None:
        self.data = b""
        self.cut = False

    def add(self, data: bytes) -> None:
        self.cut = self.cut or len(self.data) + len(data) > _KEPT_BYTES
        self.data = (self.data + data)[-_KEPT_BYTES:]

    def excerpt(self, secrets: Secrets) -> str:
        return secrets.excerpt(self.data.decode(errors="replace"), cut=self.cut)


class ServerProcess(ByteReceiveStream):
    """A child that speaks a protocol on stdio. Reading from it gives its stdout.

    Unless its stderr goes to a `log`, a task must run `drain_stderr`. If it cannot be started, the `Failure` has the
    given `reason`.
    """

    def __init__(
        self,
        command: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        reason: Reason,
        log: int | None = None,
    ) -> None:
        self.stray_output = Tail()  # the lines of stdout that were not of the protocol
        self._stderr = Tail()
        self._stdin, child_stdin = system.pipe_to_child()
        try:
            self._child = Child([os.path.expanduser(command[0]), *command[1:]], cwd, env, stdin=child_stdin, log=log)
        except (OSError, ValueError) as error:
            os.close(self._stdin)
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failure(reason, f"cannot run {command[0]}: {cause}") from None
        finally:
            os.close(child_stdin)
        self.exit_status, self.wait = self._child.exit_status, self._child.wait

    async def receive(self, max_bytes: int = 0) -> bytes:
        """Return the next output. `max_bytes` is ignored, since a buffered reader keeps what it does not need yet."""
        if data := await self._child.stdout.receive():
            return data
        raise anyio.EndOfStream

    async def send(self, data: bytes) -> None:
        await system.write_all(self._stdin, data)

    def stderr(self) -> Tail:
        self._stderr.add(self._child.stderr.take())
        return self._stderr

    async def drain_stderr(self) -> None:
        while data := await self._child.stderr.receive():
            self._stderr.add(data)

    async def aclose(self) -> None:
        """End the server as the MCP specification says: close its input, wait, SIGTERM, SIGKILL."""
        os.close(self._stdin)
        with anyio.move_on_after(GRACE_S, shield=True):
            await self.drain_stderr()  # which ends when it exits
        await self._child.terminate()

    async def terminate(self) -> None:
        """End a server that has nothing to save. Call this instead of `aclose`."""
        await self._child.terminate()
        os.close(self._stdin)
