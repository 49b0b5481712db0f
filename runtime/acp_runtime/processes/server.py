"""A child that we talk to on its standard input and output: an MCP server, another agent, the local model's worker."""

import os
from collections.abc import Mapping, Sequence

import anyio
from anyio.abc import ByteReceiveStream

from acp_runtime import system
from acp_runtime.failure import Failure
from acp_runtime.processes.child import GRACE_S, Child
from acp_runtime.security.secrets import Secrets

_KEPT_BYTES = 16 * 1024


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
    """Reads as the server's stdout. Unless its stderr goes to a `log`, a task must `drain_stderr`.

    If it cannot be started, that is a `Failure` with the given `reason`.
    """

    def __init__(
        self,
        command: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        reason: str,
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
        """A buffered reader keeps what it does not need yet, so `max_bytes` is not held to."""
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
        """As the MCP specification orders it: close its input, wait, SIGTERM, SIGKILL."""
        os.close(self._stdin)
        with anyio.move_on_after(GRACE_S, shield=True):
            await self.drain_stderr()  # which ends when it exits
        await self._child.terminate()

    async def terminate(self) -> None:
        """In place of `aclose`, for a server that has nothing to save."""
        await self._child.terminate()
        os.close(self._stdin)
