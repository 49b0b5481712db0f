"""Takes back what sandboxed commands have created if this process dies first, as after SIGKILL.

A shell waits on a pipe that only we hold. If baselines are saved when the pipe closes, it runs this module on them.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from typing import IO

import anyio

from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.rules import Rules
from acp_runtime.workspace.sandbox.baseline import Baseline

_SCRIPT = """trap '' HUP INT TERM; read -r _; [ -s "/dev/fd/$0" ] && exec "$@" "$0" """
_COMMAND = sys.executable, "-P", "-m", "acp_runtime.workspace.sandbox.recovery"
_COMMANDS_END_WITHIN_S = 1  # the watchdog gives them half of this

type _Saved = list[tuple[Baseline, Sequence[str], Rules]]  # each with the protected folders and rules for its scan


class Recovery:
    def save(self, baselines: _Saved) -> None:
        """Replace what would be checked. The file has no name, so no command can change it."""
        data = pickle.dumps(baselines) if baselines else b""
        self._file.seek(0)
        self._file.write(data)
        self._file.truncate()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, str(file.fileno()), *_COMMAND],
            cwd="/",
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            start_new_session=True,  # so that it survives a signal to our whole group
        )
        atexit.register(file.close)
        atexit.register(shell.communicate)
        return file


recovery = Recovery()


async def _take_back(saved: _Saved) -> None:
    for pause in (0, _COMMANDS_END_WITHIN_S):
        await anyio.sleep(pause)
        for baseline, protected, rules in saved:
            baseline.take_back(await Bounds(protected, rules).scan(baseline.roots, baseline.roots))


if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "rb") as saved_file:
        saved_file.seek(0)
        anyio.run(_take_back, pickle.load(saved_file))
