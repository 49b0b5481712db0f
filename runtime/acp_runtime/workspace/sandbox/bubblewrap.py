"""The sandbox on Linux: new namespaces, with the policy as mounts.

Landlock would need nothing installed, but it cannot keep one file read-only inside a writable folder.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from acp_runtime import system
from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.workspace.sandbox import seccomp
from acp_runtime.workspace.sandbox.policy import SYSTEM_FOLDERS, TMP, Policy, Wrapper, outermost
from acp_runtime.workspace.view import View

assert sys.platform == "linux"

_MAX_OWN_MOUNTS = 80  # beyond this, starting `mounter.py` is quicker
_MOUNTER = Path(__file__).with_name("mounter.py").read_text()  # read once, since it may lie in a workspace

type _Kind = Literal["pinned", "read_only", "hidden_folder", "hidden_file", "empty_file"]


def find_bwrap() -> str:
    if (program := system.find_program("bwrap", SYSTEM_FOLDERS)) is None:
        raise OSError("bubblewrap is not installed")
    return program


@contextmanager
def confine(policy: Policy) -> Iterator[Wrapper]:
    """Yield the wrapper for one command, which must start before the context ends. Entering it blocks."""
    # With no --new-session, the command stays in the session that we end. That session has no terminal to abuse.
    isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", *["--share-net"] * bool(policy.launcher)]
    with ExitStack() as files:
        descriptors = [_descriptor_of(seccomp.socket_filter(), files)]
        covers, late = _covers(policy), {}
        if len(covers) > _MAX_OWN_MOUNTS:
            # Only bubblewrap can still reach what is shown in a hidden folder, or mount before it enters a root.
            holding = {folder for path in (*policy.shown, *policy.writable) for folder in (path, *folders_above(path))}
            late = {path: kind for path, kind in covers.items() if path not in holding}
        own = (word for path, kind in covers.items() if path not in late for word in _cover(kind, path, policy))
        closing = () if policy.visible is None else ("--remount-ro", "/")
        argv = [find_bwrap(), *isolation, "--seccomp", str(descriptors[0]), *_base(policy), *own, *closing, "--"]
        if late:
            listing = os.fsencode("\0".join(f"{kind}\0{path}" for path, kind in late.items()))
            descriptors.append(_descriptor_of(listing, files))
            argv = [os.path.realpath(sys.executable), "-ISc", _MOUNTER, str(descriptors[1]), str(len(argv)), *argv]
        yield Wrapper([*policy.launcher, *argv], descriptors)


def with_view(view: View) -> Wrapper:
    """Return the wrapper for a command outside the sandbox, which changes nothing for it but its view."""
    elsewhere = (
        word for path in view.dependencies if view.original not in folders_above(path) for word in _keep(path, view)
    )
    return Wrapper([find_bwrap(), "--unshare-user", "--dev-bind", "/", "/", *elsewhere, *_view(view), "--"])


def _view(view: View) -> Iterator[str]:
    yield from ("--tmpfs", view.original)
    for path in view.kept:
        yield from _keep(path, view)
    for link, target in view.links.items():
        yield from ("--symlink", target, link)
    yield from ("--remount-ro", view.original)


def _keep(path: str, view: View) -> tuple[str, ...]:
    return ("--overlay-src", path, "--tmp-overlay", path) if path in view.overlaid else ("--ro-bind-try", path, path)


def _descriptor_of(data: bytes, files: ExitStack) -> int:
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file.fileno()


def _base(policy: Policy) -> Iterator[str]:
    """Yield the mounts that the covers go on. A later mount lies over an earlier one."""
    if policy.visible is None:
        yield from ("--bind" if "/" in policy.writable else "--ro-bind", "/", "/")
    else:
        yield from ("--tmpfs", TMP)  # for `sort`, and for git's text conversions
    for path in outermost(policy.visible or ()):
        yield from ("--ro-bind-try", path, path)
    for link, target in policy.links.items():
        yield from ("--symlink", target, link)
    yield from ("--dev", "/dev", "--proc", "/proc")
    if policy.tmp:
        yield from ("--bind", policy.tmp, TMP)
    for path in policy.kept_in_tmp:
        yield from ("--ro-bind-try", path, path)
    if policy.view:
        yield from _view(policy.view)
    for folder in policy.overlaid:
        yield from ("--overlay-src", folder, "--tmp-overlay", folder)
    for folder in sorted(filter(os.path.isdir, set(policy.writable) - {"/"})):
        yield from ("--bind", folder, folder)


def _covers(policy: Policy) -> dict[str, _Kind]:
    """Return the mounts that restrict, in order. A mount point cannot be renamed or removed."""
    hidden = outermost(path for path in policy.hidden if policy.is_mounted(path) and os.path.exists(path))
    # The rest is read-only already, and binding what a link in the project names could bring back the real /proc.
    fixed = {path for path in policy.read_only if policy.may_write(path)}
    fixed.update(each for each in policy.writable if not {*policy.read_only}.isdisjoint(folders_above(each)))
    read_only = outermost(filter(os.path.exists, fixed))

    def not_within(paths: list[str], others: set[str]) -> Iterator[str]:
        return (path for path in paths if others.isdisjoint((path, *folders_above(path))))

    pinned = [path for path in policy.pinned() if path not in policy.writable and os.path.isdir(path)]
    # A program must not take a denied file for an empty one, but a search should pass over it without an error.
    file_kind: _Kind = "hidden_file" if policy.writable else "empty_file"
    covers: dict[str, _Kind] = {}
    covers |= ((path, "pinned") for path in not_within(pinned, {*read_only, *hidden}))
    covers |= ((path, "read_only") for path in not_within(read_only, {*hidden}))
    covers |= ((path, "hidden_folder" if os.path.isdir(path) else file_kind) for path in hidden)
    return covers


def _cover(kind: _Kind, path: str, policy: Policy) -> tuple[str, ...]:
    match kind:
        case "pinned":
            return "--bind", path, path
        case "read_only":
            return "--ro-bind-try", path, path
        case "hidden_file":
            return "--ro-bind", os.devnull, path
        case "empty_file":
            return "--dev-bind", os.devnull, path
        case "hidden_folder":
            shown = (word for each in policy.shown if is_within(each, path) for word in ("--ro-bind-try", each, each))
            return "--tmpfs", path, *shown, "--remount-ro", path
