"""Telling the model when the sandbox is why a command went wrong, and saying nothing otherwise."""

import os
import re
import sys
from collections.abc import Callable

from acp_runtime.base.advice import LEAVE_SANDBOX
from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.ports.workspace import Launch
from acp_runtime.workspace.sandbox.policy import Policy
lazy from acp_runtime.permissions.readers import reading_programs

if sys.platform == "linux":
    from acp_runtime.workspace.sandbox.network import ports_open_outside

_KEPT_BYTES = 32 * 1024  # of the output's start, and as many of its end
_NO_NETWORK = "it has no network"
_SIGNS = {
    _NO_NETWORK: r"network is unreachable|failure in name resolution|could not resolve host|EAI_AGAIN|ENETUNREACH",
    "it cannot write to .git, to guarded or .env files or outside the workspace and /tmp": (
        r"read-only file system|EROFS|device or resource busy|EBUSY"
        + (r"|operation not permitted" if sys.platform == "darwin" else "")
    ),
    "it cannot open Unix sockets": r"address family not supported|EAFNOSUPPORT",
}
_NOT_FOUND = r"permission denied|no such file|EACCES|ENOENT"
_REFUSED = r"refused|couldn't connect|failed to connect"
_GIT_HELPER_FAILED = r"external diff died|filter .{0,100} failed|unable to read files to diff"
_PORT = r"\b\d{2,5}\b"


class Hints:
    """Looks at one command's output. `attempts_to_leave` counts the session's tries to reach the network."""

    def __init__(self, launch: Launch, policy: Policy, attempts_to_leave: Callable[[], int]) -> None:
        self._launch, self._policy = launch, policy
        self._attempts_to_leave, self._attempts_before = attempts_to_leave, attempts_to_leave()
        self._start = self._end = b""

    def add(self, output: bytes) -> None:
        room = _KEPT_BYTES - len(self._start)
        self._start += output[:room]
        self._end = (self._end + output[room:])[-_KEPT_BYTES:]

    def note(self, code: int | None) -> bytes:
        """Return the line to add to the output, or nothing. `code` is None for a command that was stopped."""
        output = (self._start + self._end).decode(errors="replace")
        causes = self._causes(output, code)
        if self._launch.read_only and code == 1 and not output and self._hides_in_workspace():
            return b"[Secret and denied files were not searched.]\n"
        if not causes or (code == 0 and reading_programs(self._launch.line)):  # a reader may be showing an old log
            return b""
        cause = (
            "it is read-only, and holds only the workspace and the system's programs"
            if self._launch.read_only
            else "; ".join(causes)
        )
        start = "\n" if output and not output.endswith("\n") else ""
        return f"{start}[The sandbox got in the way: {cause}.{LEAVE_SANDBOX}]\n".encode()

    def _causes(self, output: str, code: int | None) -> list[str]:
        causes = [cause for cause, sign in _SIGNS.items() if re.search(sign, output, re.IGNORECASE)]
        if self._launch.read_only and re.search(_GIT_HELPER_FAILED, output):
            causes.append("it lacks a program that git is set up to use")
        may_have_failed = code != 0 or re.search(r"[|;\n]", self._launch.line)  # the code is only the last command's
        if _NO_NETWORK not in causes and may_have_failed and self._attempts_to_leave() > self._attempts_before:
            causes.append(_NO_NETWORK)
        if any(map(self._is_kept_out, _words_near(_NOT_FOUND, output, r"[\w./~+@-]+"))):
            causes.append("it hides credentials, denied files and the machine's own /tmp")
        if sys.platform == "linux" and re.search(_REFUSED, output, re.IGNORECASE):
            ports = _words_near(_REFUSED, output, _PORT) + re.findall(_PORT, self._launch.line)
            if not ports_open_outside().isdisjoint(map(int, ports)):
                causes.append("its localhost is not the machine's")
        return causes

    def _hides_in_workspace(self) -> bool:
        return any(is_within(path, root) for path in self._policy.hidden for root in self._launch.roots)

    def _is_kept_out(self, name: str) -> bool:
        path = os.path.realpath(os.path.join(self._launch.roots[0], name))
        is_hidden = any(each in self._policy.hidden for each in (path, *folders_above(path)))
        return (is_hidden or not self._policy.is_mounted(path)) and os.path.exists(path)


def _words_near(sign: str, output: str, word: str) -> list[str]:
    """Return the first words of a kind in the lines that have a sign."""
    lines = (line for line in output.splitlines() if re.search(sign, line, re.IGNORECASE))
    return [*dict.fromkeys(each for line in lines for each in re.findall(word, line[:1000]))][:100]
