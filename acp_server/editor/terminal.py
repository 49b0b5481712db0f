"""Running one command in an editor's terminal."""

import signal
from collections.abc import Callable
from contextlib import suppress

import anyio

from acp_protocol.acp import v1_workspace as wire
from acp_protocol.errors import RpcError
from acp_protocol.peer import Peer
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.terminal import StyleFilter
from acp_runtime.permissions.command_output import OutputRedactor

DRAIN_S = 2
ANSWER_TIMEOUT_S = 30
_SIGKILL = 9


class EditorTerminal:
    """A command in the editor's terminal.

    `run` needs its own task, so that a terminal that appears after its call was cancelled is still released.
    """

    def __init__(self, peer: Peer, request: wire.CreateTerminal, redactor: OutputRedactor) -> None:
        self._peer, self._request, self._redactor = peer, request, redactor
        self._waiting = anyio.CancelScope()
        self._created = False
        self._released = anyio.Event()
        self._exit: wire.TerminalExit | None = None
        self._problem = "it did not answer"

    async def send(self, keys: bytes) -> None:
        raise WorkspaceError("An editor's terminal takes no input.")

    def redact(self, text: str) -> str:
        return self._redactor.redact(text)

    async def wait(self) -> int:
        try:
            await self._released.wait()
        finally:
            await self.terminate()
        if self._exit is None:
            raise WorkspaceError(f"The editor's terminal failed: {self._problem}")
        if self._exit.exit_code is not None:
            return self._exit.exit_code
        return 128 + signal.Signals.__members__.get(self._exit.signal or "", _SIGKILL)

    async def terminate(self) -> None:
        self._waiting.cancel()
        with anyio.move_on_after(DRAIN_S if self._created else 0, shield=True):
            await self._released.wait()

    async def run(self, on_created: Callable[[str], None], on_end: Callable[[], None]) -> None:
        try:
            created = await self._peer.request(wire.CREATE_TERMINAL, self._request)
            self._created = True
            terminal = wire.AboutTerminal(self._request.session_id, created.terminal_id)
            try:
                if not self._waiting.cancel_called:
                    on_created(terminal.terminal_id)
                await self._follow(terminal)
            finally:
                with suppress(RpcError), anyio.move_on_after(DRAIN_S, shield=True):
                    await self._peer.request(wire.RELEASE_TERMINAL, terminal)  # which kills it too
        except RpcError as error:
            self._problem = error.message
        finally:
            on_end()
            self._released.set()

    async def _follow(self, terminal: wire.AboutTerminal) -> None:
        status = None
        with self._waiting:
            status = await self._peer.request(wire.WAIT_FOR_EXIT, terminal)
        with anyio.move_on_after(ANSWER_TIMEOUT_S if status else DRAIN_S):
            if status is None:
                await self._peer.request(wire.KILL_TERMINAL, terminal)
            answer = await self._peer.request(wire.TERMINAL_OUTPUT, terminal)
            note = "[The editor dropped the start of the output.]\n" if answer.truncated else ""
            StyleFilter(self._redactor.add).add((note + answer.output).encode())
            self._redactor.flush()
            self._exit = status
