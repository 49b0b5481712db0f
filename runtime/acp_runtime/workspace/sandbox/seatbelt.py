"""The sandbox on macOS: the policy as a Seatbelt profile. It has not been tested on a Mac."""

from collections.abc import Iterator
from contextlib import contextmanager

from acp_runtime.workspace.sandbox.policy import Policy, Wrapper

# Of the rules that match, the last one counts. Sockets of every kind stay denied, and so do the sysctls that give
# away another process's arguments and environment.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork file-read* ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.usrstack64" "kern.version"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data (literal "/dev/null") (subpath "/dev/fd"))
"""


@contextmanager
def confine(policy: Policy) -> Iterator[Wrapper]:
    profile, parameters = _BASE, list[str]()
    for rule, scope, paths in (
        ("allow file-write*", "subpath", policy.writable),
        ("deny file-write-unlink", "literal", [*policy.writable, *policy.pinned()]),
        ("deny file-write*", "subpath", policy.read_only),
        ("deny file-read* file-write*", "subpath", policy.hidden),
        ("allow file-read*", "subpath", policy.shown),
    ):
        for path in paths:  # as parameters, so that no path is read as part of the profile
            name = f"PATH_{len(parameters)}"
            parameters.append(f"-D{name}={path}")
            profile += f'({rule} ({scope} (param "{name}")))\n'
    yield Wrapper(["/usr/bin/sandbox-exec", "-p", profile, *parameters, "--"])
