"""Whether this machine has a sandbox that works: containers and security modules often forbid one that is installed."""

import subprocess
import sys
from contextlib import AbstractContextManager
from functools import cache

from acp_runtime.workspace.sandbox.policy import Policy, Wrapper

if sys.platform == "linux":
    from acp_runtime.workspace.sandbox.bubblewrap import confine
elif sys.platform == "darwin":
    from acp_runtime.workspace.sandbox.seatbelt import confine
else:

    def confine(policy: Policy) -> AbstractContextManager[Wrapper]:
        raise OSError("there is no sandbox for Windows")


__all__ = ["confine", "failure_of", "obstacle"]

_TIMEOUT_S = 5


@cache
def obstacle() -> str | None:
    """Return why commands cannot be sandboxed here, or None if they can."""
    return failure_of(Policy())


def failure_of(policy: Policy) -> str | None:
    """Run an empty command under a policy, and return why it failed, or None."""
    try:
        with confine(policy) as wrapper:
            trial = subprocess.run(
                [*wrapper.argv, "/bin/sh", "-c", ":"],
                cwd="/",
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=wrapper.descriptors,
                timeout=_TIMEOUT_S,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    complaint = trial.stderr.decode(errors="replace").strip()
    return complaint or f"a trial ended with exit code {trial.returncode}" if trial.returncode else None
