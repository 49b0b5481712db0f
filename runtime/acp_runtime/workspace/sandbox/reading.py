"""The read-only sandbox, in which a line of known readers runs unasked. Only Linux has it.

It holds the system's programs, the workspace and the paths that the line names, which the gate has judged one by one.
Secret and denied files that the line does not name are hidden.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from anyio import to_thread

from acp_runtime import system
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.paths import is_within
from acp_runtime.permissions import repositories
from acp_runtime.permissions.bounds import MAX_FOLDERS, Bounds, Scan
from acp_runtime.permissions.files_read import Reading, readings_of
from acp_runtime.permissions.readers import reading_programs
from acp_runtime.permissions.secret_files import credential_stores, small_file_content
from acp_runtime.ports.workspace import Launch
from acp_runtime.workspace.sandbox.policy import SYSTEM_FOLDERS, TMP, Policy, outermost
from acp_runtime.workspace.search import ripgrep_executable

_SYSTEM = (
    *("/usr", "/bin", "/lib", "/lib64", "/nix/store", "/run/current-system/sw"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/gitconfig"),
)
_GIT_FILES_IN_CONFIG = re.compile(r'(?im)^\s*(?:excludesfile|attributesfile|path)\s*=\s*"?([^"\r\n]+)')
# A repository that came inside another's files must not be used, and a monitor cannot be reached from here.
_GIT_SETTINGS = "'safe.bareRepository=explicit' 'core.fsmonitor=false'"


def accepts(line: str) -> bool:
    """Return whether a line only reads, with programs that this sandbox has."""
    programs = reading_programs(line) if sys.platform == "linux" else set()
    return bool(programs) and all(system.find_program(name, SYSTEM_FOLDERS) for name in programs - {"rg"})


def environment() -> dict[str, str]:
    """Return the variables to set. Programs come from the system, never from the project."""
    path = os.pathsep.join((*SYSTEM_FOLDERS, os.path.dirname(os.path.realpath(ripgrep_executable()))))
    unset = dict.fromkeys(("BASH_ENV", "CDPATH", "RIPGREP_CONFIG_PATH"), "")
    return {"PATH": path, "TMPDIR": TMP, "GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_PARAMETERS": _GIT_SETTINGS, **unset}


async def policy_for(launch: Launch, bounds: Bounds) -> Policy:
    roots = launch.roots
    readings = await to_thread.run_sync(readings_of, launch.line, roots[0], bounds.home, lambda _: True)
    # Git would report a hidden file as changed. So nothing is hidden from its lines, and the gate checks their reach.
    has_git = "git" in reading_programs(launch.line)
    walked = [] if has_git else [folder for each in readings for folder in (*each.trees, *each.listed)]
    scan = await bounds.scan(outermost([*roots, *walked]), roots) if walked else Scan([], complete=True)
    if not scan.complete:
        raise WorkspaceError(f"There are more than {MAX_FOLDERS:,} folders to check. Ask with unsandboxed=true.")
    return await to_thread.run_sync(partial(_policy, readings, scan, roots, bounds, has_git=has_git))


def _policy(readings: list[Reading], scan: Scan, roots: Sequence[str], bounds: Bounds, *, has_git: bool) -> Policy:
    named = {os.path.normpath(spelled): path for each in readings for spelled, path in each.paths.items()}
    for_git = [*_needed_by_git(roots, bounds)] if has_git else []
    outside = (path for path in named.values() if not any(is_within(path, root) for root in roots))
    ripgrep = os.path.realpath(ripgrep_executable())
    visible = outermost([*_SYSTEM, ripgrep, *roots, *outside, *for_git])

    found = map(os.path.realpath, scan.paths("env", "key", "store"))
    secrets = (path for path in (*found, *credential_stores(bounds.home)) if bounds.is_secret(path, roots))
    hidden = {*bounds.protected, *secrets, *map(os.path.realpath, scan.paths("unreadable")), *scan.paths("unlistable")}
    shown = sorted(set(named.values()))

    def is_missing(spelled: str) -> bool:
        return not any(is_within(spelled, each) or is_within(each, spelled) for each in (*visible, "/dev", "/proc"))

    links = {spelled: named[spelled] for spelled in outermost(filter(is_missing, named))}
    return Policy(visible=visible, links=links, hidden=hidden.difference(shown), shown=shown)


def _needed_by_git(roots: Sequence[str], bounds: Bounds) -> Iterator[str]:
    """Yield the repositories of the workspace, and the user's settings for git."""
    for work_tree in filter(None, map(repositories.work_tree_of, roots)):
        yield work_tree
        yield from repositories.storage_of(work_tree)
    home, variables = bounds.home, bounds.environment
    folder = os.path.join(variables.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "git")
    configs = [variables.get("GIT_CONFIG_GLOBAL") or os.path.join(home, ".gitconfig"), os.path.join(folder, "config")]
    paths = [*configs, os.path.join(folder, "ignore"), os.path.join(folder, "attributes")]
    for config in configs:
        for name in _GIT_FILES_IN_CONFIG.findall(os.fsdecode(small_file_content(config, 2**20))):
            paths.append(os.path.join(os.path.dirname(config), re.sub(r"^~", lambda _: home, name.strip())))
    yield from (os.path.normpath(path) for path in paths if os.path.isabs(path) and os.path.isfile(path))
