"""Guarded files: a write to one can make git, an editor or an agent run commands later."""

import os
from collections.abc import Sequence

from acp_runtime.base.paths import folders_above, is_within, may_be_within
from acp_runtime.permissions.repositories import CONTROL_NAMES, is_git_folder

GUARDED_NAMES = frozenset(
    {
        *(".acp-server", ".acp-server.toml", ".mcp.json"),
        *(".git", ".gitconfig", ".githooks", ".husky", ".pre-commit-config.yaml", ".hg"),
        *(".agents", ".claude", ".codex", ".cursor", ".gemini"),
        *(".vscode", ".zed", ".idea", ".devcontainer", ".nvim.lua", ".nvimrc", ".exrc"),
        *(".envrc", ".bashrc", ".bash_profile", ".zshrc", ".zshenv", ".zprofile", ".profile", ".ssh"),
    }
)


def is_guarded_name(name: str) -> bool:
    # Some file systems ignore case, and some a name's trailing dots and spaces.
    return name.casefold().rstrip(". ") in GUARDED_NAMES


def is_guarded(path: str, roots: Sequence[str]) -> bool:
    # The folders above the workspace do not count: a work tree may well live below `.claude`.
    root = min((root for root in roots if is_within(path, root)), key=len, default="/")
    own_part = path.removeprefix(os.path.dirname(root))
    if any(map(is_guarded_name, own_part.split(os.sep))):
        return True
    ancestry = path, *folders_above(path)
    if any(os.path.basename(each) in CONTROL_NAMES and is_git_folder(os.path.dirname(each)) for each in ancestry):
        return True  # in a bare repository, or one that a `.git` file points to
    # The path is resolved, so a guarded name that is a link has vanished from it.
    return any(may_be_within(path, guarded) for root in roots for guarded in guarded_paths(root))


def guarded_paths(root: str) -> list[str]:
    """Return where the guarded names at the top of a folder lead, whether or not anything is there."""
    paths = (os.path.join(root, name) for name in sorted(GUARDED_NAMES))
    return [os.path.realpath(path) if os.path.islink(path) else path for path in paths]
