"""The sandbox on Linux: new namespaces, with the policy as mounts.

Landlock would need nothing installed, but it cannot keep one file read-only inside a writable folder.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from acp_runtime import system
from acp_runtime.base.paths import is_within
from acp_runtime.workspace.sandbox import seccomp
from acp_runtime.workspace.sandbox.policy import Policy, Wrapper

assert sys.platform == "linux"

# Not the PATH, which may name a folder that commands can write to.
_SYSTEM_FOLDERS = "/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"


@contextmanager
def confine(policy: Policy) -> Iterator[Wrapper]:
    if (program := system.find_program("bwrap", _SYSTEM_FOLDERS)) is None:
        raise OSError("bubblewrap is not installed")
    # With no --new-session, the command stays in the session that we end. That session has no terminal to abuse.
    isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
    calls = seccomp.socket_filter()
    descriptor, writing = os.pipe()  # not `os.memfd_create`, which some builds of Python lack
    with open(descriptor, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(calls)
        yield Wrapper([program, *isolation, "--seccomp", str(descriptor), *_mounts(policy), "--"], [descriptor])


def _mounts(policy: Policy) -> Iterator[str]:
    """A later mount covers an earlier one, and a mount point cannot be renamed or removed."""
    writable = sorted(filter(os.path.isdir, {*policy.writable, *policy.pinned()}))
    yield from ("--bind" if "/" in writable else "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    for folder in writable:
        if folder != "/":
            yield from ("--bind", folder, folder)
    for path in dict.fromkeys(policy.read_only):
        # The rest is read-only already, and binding what a link in the project names could bring back the real /proc.
        inside = [path] if policy.may_write(path) else [folder for folder in writable if is_within(folder, path)]
        for each in filter(os.path.exists, inside):
            yield from ("--ro-bind-try", each, each)
    for path in dict.fromkeys(policy.hidden):
        if any(is_within(path, other) for other in policy.hidden if other != path):
            continue
        if os.path.isdir(path):
            shown = (word for each in policy.shown if is_within(each, path) for word in ("--ro-bind-try", each, each))
            yield from ("--tmpfs", path, *shown, "--remount-ro", path)
        elif os.path.exists(path):
            yield from ("--ro-bind", os.devnull, path)
