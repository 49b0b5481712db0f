"""The server as a child process, and as a transport."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypedDict

import anyio
from anyio.abc import Process

from acp_client.errors import ServerDied

StrPath = str | os.PathLike[str]

GRACE_S = 5
_STDERR_BYTES = 8 * 1024
_READ_BYTES = 256 * 1024
_BASIC_VARIABLES = """PATH HOME USER LOGNAME SHELL LANG TZ TMPDIR
PATHEXT SYSTEMROOT COMSPEC USERNAME USERPROFILE APPDATA LOCALAPPDATA TEMP TMP"""
_OWN_SERVER = (sys.executable, "-P", "-m", "acp_server")  # -P: the current directory's modules stay out

# In its own process group the server gets no Ctrl-C from the terminal, so the caller decides what that means.
if sys.platform == "win32":
    _OWN_PROCESS_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _OWN_PROCESS_GROUP: dict[str, Any] = {"start_new_session": True}


class Launch(TypedDict, total=False):
    command: Sequence[StrPath]  # default: the acp-server of this Python environment
    env: Mapping[str, str | None]  # added to this process's environment; None removes a variable
    home: StrPath  # the folder of the settings and the sessions
    profile: str | None
    inherit_env: bool  # if False, the server inherits only the variables that programs need to run
    settings: Mapping[str, Any]  # in the shape of config.toml; they override the files
    api_keys: Mapping[str, str]  # by the provider's name


class ServerProcess:
    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._stderr_tail = b""
        self._stderr_closed = anyio.Event()

    @classmethod
    async def start(cls, launch: Launch) -> Self:
        command = launch.get("command", _OWN_SERVER)
        if isinstance(command, str) or not command:
            raise TypeError('command is a list of a program and its arguments, such as ["acp-server"]')
        if profile := launch.get("profile"):
            command = [*command, "--profile", profile]
        try:
            return cls(await anyio.open_process(command, env=_environment(launch), **_OWN_PROCESS_GROUP))
        except OSError as error:
            raise ServerDied(f"{os.fspath(command[0])} cannot be started: {error.strerror}") from error

    async def receive(self) -> bytes:
        try:
            return await self._stdout.receive(_READ_BYTES)
        except anyio.EndOfStream, anyio.ClosedResourceError:
            return b""

    async def send(self, data: bytes) -> None:
        try:
            await self._stdin.send(data)
        except (anyio.BrokenResourceError, anyio.ClosedResourceError) as error:
            raise BrokenPipeError from error

    async def read_stderr(self) -> None:
        with suppress(anyio.ClosedResourceError):
            async for chunk in self._stderr:
                self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_BYTES:]
        self._stderr_closed.set()

    async def wait(self) -> None:
        """Give a server that is exiting the time to finish."""
        with anyio.move_on_after(GRACE_S):
            await self._process.wait()
        with anyio.move_on_after(0.5):  # something that it started may hold the pipe
            await self._stderr_closed.wait()

    def exit_error(self, problem: str | None = None) -> ServerDied:
        status = self._process.returncode
        problem = problem or ("closed its connection" if status is None else f"exited with status {status}")
        return ServerDied(f"the server {problem}", status, self._stderr_tail.decode(errors="replace").strip())

    async def aclose(self) -> None:
        """Close its input, which tells it to save and exit. If it does not, terminate it, and at last kill it."""
        try:
            await self._stdin.aclose()
            with anyio.move_on_after(GRACE_S) as timeout:
                await self._process.wait()
            if timeout.cancelled_caught:
                with suppress(ProcessLookupError), anyio.move_on_after(1):
                    self._process.terminate()
                    await self._process.wait()
        finally:
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    self._process.kill()
            await self._process.aclose()


def _environment(launch: Launch) -> dict[str, str]:
    names = os.environ if launch.get("inherit_env", True) else _BASIC_VARIABLES.split()
    variables = {name: os.environ.get(name) for name in names} | dict(launch.get("env", {}))
    if "home" in launch:
        variables["ACP_SERVER_HOME"] = os.path.abspath(launch["home"])
    if settings := launch.get("settings"):
        variables["ACP_SERVER_SETTINGS"] = json.dumps(dict(settings), default=os.fspath)
    if keys := launch.get("api_keys"):
        variables["ACP_SERVER_API_KEYS"] = json.dumps(dict(keys))
    return {name: value for name, value in variables.items() if value is not None}
