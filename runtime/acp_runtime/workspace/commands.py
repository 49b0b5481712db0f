"""A session's shell commands, and what they leave running."""

from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio.abc import TaskGroup

from acp_runtime import system
from acp_runtime.base.concurrency import together
from acp_runtime.permissions.bounds import Bounds, Scan
from acp_runtime.ports.workspace import Launch
from acp_runtime.system.processes import Child, exit_code
from acp_runtime.workspace.sandbox.watch import Watch
lazy from acp_runtime.workspace.sandbox.session import Sandbox

# An outer shell runs the command. So the command leads no session, which some programs cannot cope with, and its
# parent is not this process.
_SUPERVISE = "-c", 'trap : HUP INT TERM; "$@" 2>&1; exit $?', "sh"
_DISCARD_PAUSE_S = 0.01
_UNBUFFERED = {"PYTHONUNBUFFERED": "1"}  # or a Python program that hangs or serves would seem to have printed nothing


class LocalCommand:
    """A sandboxed one has a `watch`, which lasts for as long as anything that it started is running."""

    def __init__(
        self, child: Child, on_output: Callable[[bytes], None], live: set[LocalCommand], watch: Watch | None
    ) -> None:
        self._child = child
        self._watch = watch
        self._on_output: Callable[[bytes], None] | None = on_output  # None once the call is over
        self._live = live
        live.add(self)

    async def wait(self) -> int:
        try:
            status = await self._child.wait()
        except BaseException:
            await self.terminate()
            raise
        self._deliver()
        self._on_output = None
        for command in list(self._live):
            await command.release_if_done()
        if self._watch:
            await self._watch.check()
        return exit_code(status)

    async def pump(self) -> None:
        """Read the output for as long as anything writes it, so that background children neither block nor die."""
        while not self._child.stdout.ended:
            await self._child.stdout.wait()
            self._deliver()
            if self._on_output is None:
                await self.release_if_done()
                await anyio.sleep(_DISCARD_PAUSE_S)  # a flood that nobody reads must not keep us busy

    async def release_if_done(self) -> None:
        if self._on_output is None and self._child.stdout.ended and not self._child.is_running():
            self._live.discard(self)
            await self._child.aclose()
            await self._end_watch()

    async def terminate(self) -> None:
        await self._child.terminate()
        self._live.discard(self)
        await self._end_watch()

    async def _end_watch(self) -> None:
        if self._watch:
            await self._watch.end()

    def _deliver(self) -> None:
        if (data := self._child.stdout.take()) and self._on_output:
            self._on_output(data)


class Commands:
    def __init__(self, cwd: str, env: Mapping[str, str], tasks: TaskGroup) -> None:
        self._cwd = cwd
        self._env = env
        self._tasks = tasks
        self._live: set[LocalCommand] = set()
        self._sandbox: Sandbox | None = None

    async def start(self, launch: Launch, bounds: Bounds, on_output: Callable[[bytes], None]) -> LocalCommand:
        shell, env = system.find_shell(self._env), {**_UNBUFFERED, **self._env, **launch.environment}
        argv = [shell, *system.shell_arguments(launch.line)]
        watch = None
        if launch.sandboxed:
            scan = await bounds.scan_for_sandbox(launch.roots)
            watch = Watch(bounds, launch.roots, scan, launch.report)
            child = self._confined(argv, env, bounds, launch.roots, scan)
            self._tasks.start_soon(watch.keep_checking)
        else:
            child = Child([shell, *_SUPERVISE, *argv], self._cwd, env)
        command = LocalCommand(child, on_output, self._live, watch)
        self._tasks.start_soon(command.pump)
        return command

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await together([command.terminate for command in self._live])
            if self._sandbox:
                await self._sandbox.aclose()

    def _confined(
        self, argv: Sequence[str], env: Mapping[str, str], bounds: Bounds, roots: Sequence[str], scan: Scan
    ) -> Child:
        self._sandbox = self._sandbox or Sandbox(env)
        with self._sandbox.confine(bounds, roots, scan) as wrapper:
            # The outer shell is not confined, so it must not come from a PATH that commands may write to.
            supervised = ["/bin/sh", *_SUPERVISE, *wrapper.argv, *argv]
            return Child(supervised, self._cwd, {**env, **self._sandbox.environment}, inherited=wrapper.descriptors)
