"""A session's shell commands, and what they leave running."""

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from acp_runtime import system
from acp_runtime.base.concurrency import together
from acp_runtime.base.terminal import StyleFilter
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.command_output import OutputRedactor
from acp_runtime.ports.workspace import Launch
from acp_runtime.system.processes import Child, exit_code
lazy from acp_runtime.workspace.sandbox.session import Confinement, Sandbox

# An outer shell runs the command. So the command leads no session, which some programs cannot cope with, and its
# parent is not this process.
_SUPERVISE = "-c", 'trap : HUP INT TERM; "$@" 2>&1; exit $?', "sh"
_DISCARD_PAUSE_S = 0.01
_MAX_LAST_READS = 64  # a terminal gives 4 KB at a time, and holds up to about 68 KB

# Editors accept what they are given, pagers print it, and a prompt for a password fails.
_NO_WAITING = {
    **dict.fromkeys(("EDITOR", "VISUAL", "HGEDITOR", "JJ_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "AWS_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
}
_NO_DIALOGS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"}
# These are settings rather than variables, so that `git -c` overrides them. A rebase's list goes to the usual editor.
_GIT_SETTINGS = {"core.editor": "true", "sequence.editor": """sh -c "$(git var GIT_EDITOR)"' "$@"' sh"""}
_PLAIN_TERMINAL = {"TERM": "dumb", "PYTHON_BASIC_REPL": "1"}  # nothing would answer a program's queries


def unattended(env: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which programs do not wait for a person, or hold back their output."""
    kept = {name: value for name, value in env.items() if not name.endswith(("_EDITOR", "PAGER"))}
    changed = {"PYTHONUNBUFFERED": "1", **kept, **_NO_WAITING}
    if not env.get("CI"):  # there, an askpass program is a script that gives a token
        changed |= _NO_DIALOGS
    given = env.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    for number, (key, value) in enumerate(_GIT_SETTINGS.items(), count):
        changed |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return changed | {"GIT_CONFIG_COUNT": str(count + len(_GIT_SETTINGS))}


class LocalCommand:
    """A command on this machine. A sandboxed one is watched while anything that it started runs."""

    def __init__(
        self, child: Child, redactor: OutputRedactor, live: set[LocalCommand], confinement: Confinement | None
    ) -> None:
        self._child = child
        self._watch = confinement.watch if confinement else None
        self._hints = confinement.hints if confinement else None
        self._redactor = redactor
        self._output: StyleFilter | None = StyleFilter(self._add)  # None once the call is over
        self._live = live
        live.add(self)

    async def send(self, keys: bytes) -> None:
        await self._child.stdout.send(keys)

    def redact(self, text: str) -> str:
        return self._redactor.redact(text)

    async def wait(self) -> int:
        try:
            code = exit_code(await self._child.wait())
        except BaseException:
            self._deliver_rest(None)
            await self.terminate()
            raise
        else:
            self._deliver_rest(code)
        finally:
            self._output = None
            self._redactor.flush()
        for command in list(self._live):
            await command.release_if_done()
        if self._watch:
            await self._watch.check()
        return code

    async def pump(self) -> None:
        """Read the output for as long as anything writes it, so that background children neither block nor die."""
        while not self._child.stdout.ended:
            await self._child.stdout.wait()
            self._deliver()
            if self._output is None:
                await self.release_if_done()
                await anyio.sleep(_DISCARD_PAUSE_S)  # a flood that nobody reads must not keep us busy

    async def release_if_done(self) -> None:
        """Free its pipes and process id, if its call is over and nothing that it started is left."""
        if self._output is None and self._child.stdout.ended and not self._child.is_running():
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

    def _deliver(self) -> bool:
        """Pass on what can be read now, and return whether there was anything."""
        if (data := self._child.stdout.take()) and self._output:
            self._output.add(data)
        return bool(data)

    def _deliver_rest(self, code: int | None) -> None:
        """Pass on the last output, and then a hint if the sandbox was in the command's way."""
        for _ in range(_MAX_LAST_READS):
            if not self._deliver():
                break
        if self._hints:
            self._redactor.add(self._hints.note(code))

    def _add(self, data: bytes) -> None:
        self._redactor.add(data)
        if self._hints:
            self._hints.add(data)


class Commands:
    """Starts a session's commands, and ends what is left of them when it closes."""

    def __init__(self, cwd: str, env: Mapping[str, str], tasks: TaskGroup, originals: Sequence[str]) -> None:
        self._originals = originals
        self._cwd = cwd
        self._env = env
        self._tasks = tasks
        self._live: set[LocalCommand] = set()

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(self._env, self._originals)

    async def start(self, launch: Launch, bounds: Bounds, redactor: OutputRedactor) -> LocalCommand:
        env = unattended({**self._env, **launch.environment, **(_PLAIN_TERMINAL if launch.terminal else {})})
        if launch.sandboxed:
            async with self.sandbox.confine(launch, bounds, env) as confinement:
                command = LocalCommand(self._confined(launch, confinement), redactor, self._live, confinement)
            if confinement.watch:
                self._tasks.start_soon(confinement.watch.keep_checking)
        else:
            shell = system.find_shell(self._env)
            words = (await to_thread.run_sync(self.sandbox.wrapper_outside, self._cwd)).argv if self._originals else ()
            words = _past_ctrl_c(words) if words and launch.terminal else words
            argv = [shell, *_SUPERVISE, *words, shell, *system.shell_arguments(launch.line)]
            command = LocalCommand(Child(argv, self._cwd, env, terminal=launch.terminal), redactor, self._live, None)
        self._tasks.start_soon(command.pump)
        return command

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await together([command.terminate for command in self._live])
            if "sandbox" in vars(self):
                await self.sandbox.aclose()

    def _confined(self, launch: Launch, confinement: Confinement) -> Child:
        wrapper = confinement.wrapper
        words = _past_ctrl_c(wrapper.argv) if launch.terminal and sys.platform == "linux" else wrapper.argv
        # The outer shell is not confined, so it must not come from a PATH that commands may write to.
        argv = ["/bin/sh", *_SUPERVISE, *words, confinement.shell, *system.shell_arguments(launch.line)]
        return Child(argv, self._cwd, confinement.environment, inherited=wrapper.descriptors, terminal=launch.terminal)


def _past_ctrl_c(wrapper: Sequence[str]) -> list[str]:
    """Return the wrapper made to ignore Ctrl-C, which is meant for the command and would kill bubblewrap."""
    return ["/usr/bin/env", "--ignore-signal=INT", *wrapper, "/usr/bin/env", "--default-signal=INT"]
