"""One session's sandbox: the policy for each of its commands, and the temporary folder that they share."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from anyio import to_thread

from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.paths import is_within
from acp_runtime.permissions.bounds import MAX_FOLDERS, Bounds, Scan
from acp_runtime.permissions.guarded import guarded_paths
from acp_runtime.permissions.secret_files import credential_stores
from acp_runtime.workspace.sandbox import probe
from acp_runtime.workspace.sandbox.policy import Policy, Wrapper
from acp_runtime.workspace.sandbox.watch import guarded_in

MAX_COVERED_PATHS = 1000  # each is a mount


class Sandbox:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="acp-server-", dir=env.get("TMPDIR") or "/tmp"))
        # Many build tools give up when they cannot write to their cache.
        self.environment = {"TMPDIR": self._scratch, "XDG_CACHE_HOME": os.path.join(self._scratch, ".cache")}

    def confine(self, bounds: Bounds, roots: Sequence[str], scan: Scan) -> AbstractContextManager[Wrapper]:
        """Return the wrapper for one command. Raises `WorkspaceError` if the sandbox could not keep the bounds."""
        if not scan.complete or len(scan.paths("unreadable", "read_only")) + len(guarded_in(scan)) > MAX_COVERED_PATHS:
            limits = f"{MAX_FOLDERS:,} folders, or {MAX_COVERED_PATHS:,} guarded and denied files"
            raise WorkspaceError(f"The workspace is too large for the sandbox ({limits}). Ask with unsandboxed=true.")
        policy = self._policy(bounds, roots, scan)
        # Only what exists can be covered, and a command must not be the one to create our settings.
        for folder in (self._scratch, *filter(policy.may_write, bounds.protected)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        return probe.confine(policy)

    async def aclose(self) -> None:
        await to_thread.run_sync(lambda: shutil.rmtree(self._scratch, ignore_errors=True))

    def _policy(self, bounds: Bounds, roots: Sequence[str], scan: Scan) -> Policy:
        def resolved(paths: Sequence[str]) -> list[str]:
            return [*map(os.path.realpath, paths)]

        rules = bounds.rules.restricting()
        denied = [*rules.denied_paths("read", roots), *resolved(scan.paths("unreadable"))]
        stores = [*filter(os.path.exists, credential_stores(bounds.home)), *resolved(scan.paths("store"))]
        guarded = [*(path for root in roots for path in guarded_paths(root)), *resolved(guarded_in(scan))]

        is_denied = rules.against_paths("read", roots)
        by_name = (path for path in denied if is_denied(os.path.join(roots[0], "any", "where", os.path.basename(path))))
        return Policy(
            writable=[*roots, self._scratch],
            read_only=[*guarded, *rules.denied_paths("edit", roots), *resolved(scan.paths("read_only"))],
            hidden=[
                *bounds.protected,
                *denied,
                *(store for store in stores if bounds.is_secret(store, roots)),
                *scan.paths("unlistable"),
            ],
            shown=[
                folder
                for folder in bounds.skills
                if not any(is_within(folder, path) or is_within(path, os.path.realpath(folder)) for path in denied)
            ],
            movable={*guarded_in(scan), *by_name},
        )
