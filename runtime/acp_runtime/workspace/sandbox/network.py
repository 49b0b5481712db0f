"""The network that a session's sandboxed commands share on Linux: one loopback interface, and no way out."""

import os
import subprocess
import sys
from contextlib import ExitStack

from acp_runtime import system
from acp_runtime.workspace.sandbox.policy import SYSTEM_FOLDERS

assert sys.platform == "linux"

from acp_runtime.workspace.sandbox.bubblewrap import find_bwrap  # noqa: E402 (only Linux has it)

_LISTENING = "0A"


class Network:
    """A network namespace that lasts while its descriptors are open. Making one blocks, and raises `OSError`."""

    def __init__(self) -> None:
        if (nsenter := system.find_program("nsenter", SYSTEM_FOLDERS)) is None:
            raise OSError("nsenter is not installed")
        script = "echo $$; read -r _"
        argv = [find_bwrap(), "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/sh", "-c", script]
        pipe = subprocess.PIPE
        with ExitStack() as opened, subprocess.Popen(argv, cwd="/", env={}, stdin=pipe, stdout=pipe) as first:
            assert first.stdout
            if not (pid := first.stdout.readline().decode().strip()):
                raise OSError("bubblewrap cannot make a network namespace")
            user, net, self._counters = (
                opened.enter_context(open(f"/proc/{pid}/{name}", "rb", buffering=0)).fileno()
                for name in ("ns/user", "ns/net", "net/snmp")
            )
            self.close = opened.pop_all().close
        ours = f"/proc/{os.getpid()}/fd"  # by path, so that no command inherits them
        self.launcher = nsenter, f"--user={ours}/{user}", f"--net={ours}/{net}", "--preserve-credentials", "--"

    def attempts_to_leave(self) -> int:
        """Return how often a program has tried an outside address, or a local name server that is not there."""
        rows = [line.split() for line in os.pread(self._counters, 2**14, 0).decode().splitlines()]
        tables = {
            names[0]: dict(zip(names, row, strict=True)) for names, row in zip(rows[::2], rows[1::2], strict=True)
        }
        return int(tables["Ip:"]["OutNoRoutes"]) + int(tables["Udp:"]["NoPorts"])


def ports_open_outside() -> set[int]:
    """Return the TCP ports on which something listens outside the sandbox."""
    ports = set()
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as rows:
            ports |= {int(row[1][-4:], 16) for row in map(str.split, rows) if row[3] == _LISTENING}
    return ports
