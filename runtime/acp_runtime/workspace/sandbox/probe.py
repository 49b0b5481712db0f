"""Whether this machine has a sandbox that works: containers and security modules often forbid one that is installed."""

import subprocess
import sys
from contextlib import AbstractContextManager
from functools import cache

from acp_runtime.workspace.sandbox.policy import Confine, Policy, Wrapper

if sys.platform == "linux":
    from acp_runtime.workspace.sandbox.bubblewrap import confine as _confine
elif sys.platform == "darwin":
    from acp_runtime.workspace.sandbox.seatbelt import confine as _confine
else:

    def _confine(policy: Policy) -> AbstractContextManager[Wrapper]:
        raise OSError("there is no sandbox for Windows")


_PATIENCE_S = 5

confine: Confine = _confine


@cache
def obstacle() -> str | None:
    """Why commands cannot be confined here, or None if they can."""
    try:
        with confine(Policy()) as wrapper:
            trial = subprocess.run(
                [*wrapper.argv, "/bin/sh", "-c", ":"],
                cwd="/",
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                pass_fds=wrapper.descriptors,
                timeout=_PATIENCE_S,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    complaint = trial.stderr.decode(errors="replace").strip()
    return complaint or f"a trial ended with exit code {trial.returncode}" if trial.returncode else None
