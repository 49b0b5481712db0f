"""One session's sandbox: the policy for each of its commands, and the temporary folder and network that they share."""

import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple

import anyio
from anyio import to_thread
from msgspec.structs import replace

from acp_runtime import system
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.permissions.bounds import MAX_FOLDERS, Bounds, Scan, is_in_dependency
from acp_runtime.permissions.guarded import guarded_paths
from acp_runtime.permissions.secret_files import credential_stores
from acp_runtime.ports.workspace import Launch
from acp_runtime.workspace.sandbox import probe
from acp_runtime.workspace.sandbox.baseline import Baseline
from acp_runtime.workspace.sandbox.hints import Hints
from acp_runtime.workspace.sandbox.policy import SYSTEM_FOLDERS, TMP, Policy, Wrapper, outermost
from acp_runtime.workspace.sandbox.watch import Watch
from acp_runtime.workspace.view import View, dependencies_of, view_of
lazy from acp_runtime.permissions.files_read import removed_folders
lazy from acp_runtime.workspace.sandbox import reading

if sys.platform == "linux":
    from acp_runtime.workspace.sandbox.bubblewrap import with_view
    from acp_runtime.workspace.sandbox.network import Network

MAX_COVERED_PATHS = 10_000  # each is a mount
# Below the home folder. A command must not poison them for later ones outside, so its writes there are dropped.
_TOOLCHAIN_CACHES = (
    ".cache",
    ".npm",
    ".cargo",
    "go/pkg",
    ".gradle",
    ".m2",
    ".nuget",
    ".bun/install",
    ".local/share/pnpm",
)
# A look for a newer version would fail, and get the sandbox blamed for whatever else went wrong.
_NO_UPDATE_CHECKS = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_PYTHON_STARTUP = os.path.join(os.path.dirname(__file__), "python_startup")


class Confinement(NamedTuple):
    """How to start one command in the sandbox."""

    wrapper: Wrapper
    shell: str
    environment: Mapping[str, str]
    hints: Hints
    watch: Watch | None  # None for a command that cannot write


class Sandbox:
    """`env` is the environment of commands. Nothing is made until a command or a file tool needs it.

    The `originals` of an isolated copy can be read, since the copy has links into them, but not what is denied in them.
    On Linux, commands find the copy in their place.
    """

    def __init__(self, env: Mapping[str, str], originals: Sequence[str] = ()) -> None:
        self._env, self._originals = env, originals
        self._cleanup = ExitStack()
        self._preparing = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def confine(self, launch: Launch, bounds: Bounds, env: Mapping[str, str]) -> AsyncIterator[Confinement]:
        """Start the command inside this context. Raises `WorkspaceError` if the sandbox could not keep the bounds."""
        baseline = network = None
        if launch.read_only:
            policy, added = await reading.policy_for(launch, bounds), reading.environment()
            shell = system.find_shell({"PATH": os.pathsep.join(SYSTEM_FOLDERS)})
        else:
            scan, tmp = await bounds.scan_for_sandbox(launch.roots), self._tmp
            if not scan.complete:
                raise _too_large()
            async with self._preparing:
                policy, baseline = await to_thread.run_sync(self._prepare, launch, bounds, scan, tmp)
            for original in self._originals:
                there = _policy(bounds, [original], [], await bounds.scan_for_sandbox([original]), [])
                policy = replace(policy, hidden={*policy.hidden, *there.hidden})
            shell, added, network = system.find_shell(env), self._environment(policy, env), self._network
        if len(policy.hidden) + len(policy.read_only) > MAX_COVERED_PATHS:
            raise _too_large()
        hints = Hints(launch, policy, network.attempts_to_leave if network else lambda: 0)
        with ExitStack() as stack:
            wrapper = await to_thread.run_sync(stack.enter_context, probe.confine(policy))
            watch = Watch(baseline, bounds, launch) if baseline else None
            try:
                yield Confinement(wrapper, shell, {**env, **added}, hints, watch)
            except BaseException:
                if watch:
                    await watch.end()
                raise

    def wrapper_outside(self, copy: str) -> Wrapper:
        """Return the wrapper that keeps an unsandboxed command in a copy from the original's dependency folders.

        It is empty if the copy has no links to any, or if this machine has no namespaces. This blocks.
        """
        if sys.platform == "linux" and dependencies_of(copy) and probe.obstacle() is None:
            return with_view(view) if (view := self._view(copy, ())) else Wrapper()
        return Wrapper()

    def private_path(self, path: str, roots: Sequence[str]) -> str | None:
        """Return the file in the private temporary folder that commands know by a resolved path, if there is one.

        What exists only in the real /tmp stays itself, since the user may have named it.
        """
        if "_tmp" in vars(self) and is_within(path, self._tmp):
            return path
        if not self._replaces_tmp(roots) or not is_within(path, TMP) or path == TMP:
            return None
        top, private = _top_in_tmp(path), os.path.realpath(self._tmp + path.removeprefix(TMP))
        if not is_within(private, self._tmp) or top in self._kept_in_tmp(roots):
            return None
        return private if os.path.lexists(private) or not os.path.lexists(path) else None

    async def aclose(self) -> None:
        if "_tmp" in vars(self):
            await to_thread.run_sync(self._cleanup.close)

    @cached_property
    def _tmp(self) -> str:
        """It lies in a folder that commands cannot write to, so none can put a link in its place."""
        parent = os.path.realpath(tempfile.mkdtemp(prefix="acp-server-", dir=self._env.get("TMPDIR") or TMP))
        self._cleanup.callback(shutil.rmtree, parent, ignore_errors=True)
        os.mkdir(folder := os.path.join(parent, "tmp"), 0o700)
        return folder

    if sys.platform == "linux":

        @cached_property
        def _network(self) -> Network | None:
            """None where namespaces cannot be entered or nested. Each command then has a loopback of its own."""
            with suppress(OSError):
                network = Network()
                self._cleanup.callback(network.close)
                return None if probe.failure_of(Policy(launcher=network.launcher)) else network
            return None
    else:
        _network = None

    def _environment(self, policy: Policy, env: Mapping[str, str]) -> dict[str, str]:
        caches = os.path.join(self._tmp, ".cache")  # many build tools give up when they cannot write to their cache
        python_path = os.pathsep.join(filter(None, (_PYTHON_STARTUP, env.get("PYTHONPATH"))))
        added = {"TMPDIR": self._tmp, "PYTHONPATH": python_path, **_NO_UPDATE_CHECKS}
        home = env.get(system.HOME_VARIABLE, "")
        if not policy.may_write(os.path.realpath(env.get("XDG_CACHE_HOME") or os.path.join(home, ".cache"))):
            added["XDG_CACHE_HOME"] = caches
        npm = os.path.realpath(env.get("npm_config_cache") or os.path.join(home, ".npm"))
        if not policy.may_write(npm) and npm not in policy.overlaid:
            added["npm_config_cache"] = os.path.join(caches, "npm")
        return added

    def _prepare(self, launch: Launch, bounds: Bounds, scan: Scan, tmp: str) -> tuple[Policy, Baseline]:
        """Return a command's policy, and what to compare the workspace with afterwards. This blocks."""
        roots = launch.roots
        writable = [*roots, tmp, *bounds.writable]
        # A mount point would stop `rm -r` halfway, so the guarded files in such a folder are only watched.
        doomed = {
            folder
            for folder in removed_folders(launch.line, roots[0], bounds.home)
            if not any(is_within(root, folder) for root in roots)
        }
        guarded = outermost(scan.paths("guarded"))
        unmounted = {path for path in guarded if not doomed.isdisjoint(folders_above(path))}
        # A `.env` file is often the only copy of its secrets, and as an ignored file it is in no checkpoint.
        env_files = (path for path in scan.paths("env") if not is_in_dependency(os.path.dirname(path), roots))
        mounted = [path for path in (*guarded, *env_files) if doomed.isdisjoint(folders_above(path))]
        policy = _policy(bounds, roots, writable, scan, mounted)
        # Only what exists can be mounted, and a command must not be the one to create our settings.
        for folder in (tmp, *bounds.writable, *filter(policy.may_write, bounds.protected)):
            with suppress(OSError):
                os.makedirs(folder, mode=0o700, exist_ok=True)
        if sys.platform == "linux":
            caches = _resolved(os.path.join(bounds.home, name) for name in _TOOLCHAIN_CACHES if bounds.home)
            overlaid = [each for each in caches if os.path.isdir(each) and not policy.may_write(each)]
            launcher = self._network.launcher if self._network else ()
            policy = replace(policy, overlaid=[*filter(_can_overlay, overlaid)], launcher=launcher)
            if self._originals:
                policy = replace(policy, view=self._view(roots[0], bounds.skills, writable))
        if self._replaces_tmp(writable):
            kept = self._kept_in_tmp([*writable, *bounds.skills])
            for link in filter(os.path.islink, (tmp + path.removeprefix(TMP) for path in kept)):
                os.unlink(link)  # a mount would follow it
            policy = replace(policy, tmp=tmp, kept_in_tmp=kept)
        return policy, Baseline.of(scan, roots, writable, unmounted)

    def _view(self, copy: str, needed: Sequence[str], writable: Sequence[str] = ()) -> View | None:
        view = view_of(copy, self._originals[0], _resolved([*needed, *self._programs()]), writable)
        # Many tools keep a cache in their dependency folder, and fail if they cannot write to it.
        return view and view._replace(overlaid=[*filter(_can_overlay, view.dependencies)])

    def _programs(self) -> list[str]:
        return [*filter(os.path.isabs, os.get_exec_path(self._env)), sys.prefix, _PYTHON_STARTUP]

    def _replaces_tmp(self, writable: Sequence[str]) -> bool:
        return sys.platform == "linux" and not any(is_within(TMP, folder) for folder in writable)

    def _kept_in_tmp(self, folders: Sequence[str]) -> list[str]:
        """Return the entries of the real /tmp that hold one of the folders, the home folder or programs."""
        home = self._env.get(system.HOME_VARIABLE, "")
        needed = _resolved(filter(os.path.isabs, (*folders, *self._originals, self._tmp, home, *self._programs())))
        return sorted({_top_in_tmp(path) for path in needed if is_within(path, TMP) and path != TMP})


def _policy(bounds: Bounds, roots: Sequence[str], writable: Sequence[str], scan: Scan, guarded: list[str]) -> Policy:
    rules = bounds.rules.restricting()
    denied = {*rules.denied_paths("read", roots), *_resolved(scan.paths("unreadable"))}
    stores = [*filter(os.path.exists, credential_stores(bounds.home)), *_resolved(scan.paths("store"))]
    at_the_top = [path for root in (*roots, *bounds.writable) for path in guarded_paths(root)]
    unchangeable = {*rules.denied_paths("edit", roots), *_resolved(scan.paths("read_only"))}

    is_denied = rules.against_paths("read", roots)
    by_name = (path for path in denied if is_denied(os.path.join(roots[0], "any", "where", os.path.basename(path))))
    return Policy(
        writable=writable,
        read_only=[*at_the_top, *_resolved(guarded), *unchangeable],
        hidden={
            *bounds.protected,
            *denied,
            *(store for store in stores if bounds.is_secret(store, roots)),
            *scan.paths("unlistable"),
        },
        shown=[
            folder
            for folder, real in zip(bounds.skills, _resolved(bounds.skills), strict=True)
            if not any(is_within(folder, path) or is_within(path, real) for path in denied)
        ],
        movable={*guarded, *by_name},
    )


@cache
def _can_overlay(folder: str) -> bool:
    """Return whether an overlay works there. It takes bubblewrap 0.11, and a file system that allows one."""
    return probe.failure_of(Policy(overlaid=[folder])) is None


def _top_in_tmp(path: str) -> str:
    return "/".join(path.split("/")[:3])


def _resolved(paths: Iterable[str]) -> list[str]:
    return [*map(os.path.realpath, paths)]


def _too_large() -> WorkspaceError:
    limits = f"{MAX_FOLDERS:,} folders, or {MAX_COVERED_PATHS:,} guarded and denied files"
    return WorkspaceError(f"The workspace is too large for the sandbox ({limits}). Ask with unsandboxed=true.")
