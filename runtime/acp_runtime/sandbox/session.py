"""One session's sandbox, with the temporary folder that its commands share."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from anyio import to_thread

from acp_runtime.sandbox import probe
from acp_runtime.sandbox.policy import Policy, Wrapper
from acp_runtime.security.bounds import Bounds
from acp_runtime.security.guarded import guarded_paths
from acp_runtime.workspace.paths import is_within


class Sandbox:
    def __init__(self, bounds: Bounds, env: Mapping[str, str]) -> None:
        self._bounds = bounds
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="acp-server-", dir=env.get("TMPDIR") or "/tmp"))
        # Many build tools give up when they cannot write to their cache.
        self.environment = {"TMPDIR": self._scratch, "XDG_CACHE_HOME": os.path.join(self._scratch, ".cache")}

    def confine(self, roots: Sequence[str]) -> AbstractContextManager[Wrapper]:
        protected, rules = self._bounds.protected, self._bounds.rules.restricting()
        denied = list(rules.denied_paths("read", roots))
        policy = Policy(
            writable=[*roots, self._scratch],
            read_only=[*(path for root in roots for path in guarded_paths(root)), *rules.denied_paths("edit", roots)],
            hidden=[*protected, *denied],
            shown=[
                folder
                for folder in self._bounds.skills
                if not any(is_within(folder, path) or is_within(path, os.path.realpath(folder)) for path in denied)
            ],
        )
        # Only what exists can be covered, and a command must not be the one to create our settings.
        for folder in (self._scratch, *filter(policy.may_write, protected)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        return probe.confine(policy)

    async def aclose(self) -> None:
        await to_thread.run_sync(lambda: shutil.rmtree(self._scratch, ignore_errors=True))
