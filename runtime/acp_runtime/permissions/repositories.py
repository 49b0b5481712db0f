"""Git's own folders: finding them, and telling whether what is in one can make git run a command."""

import os
import re
from collections.abc import Collection

from acp_runtime.base.paths import folders_above
from acp_runtime.permissions.secret_files import small_file_content

CONTROL_NAMES = frozenset({"hooks", "config", "config.worktree", "commondir"})

_MAX_CONFIG_BYTES = 64 * 1024
# What `git init` and `git clone` write, and a user's name.
_PLAIN_KEYS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf",
    "remote": "url fetch tagopt",
    "branch": "remote merge vscode-merge-base",
    "submodule": "url active",
    "extensions": "objectformat refstorage",
    "user": "name email",
}


def looks_like_git_folder(names: Collection[str]) -> bool:
    """Return whether git would take a folder with these entries for a repository, whatever the folder is called."""
    folded = {name.casefold() for name in names}
    return "head" in folded and ("commondir" in folded or {"objects", "refs"} <= folded)


def is_git_folder(path: str) -> bool:
    names = "HEAD", "commondir", "objects", "refs"
    return looks_like_git_folder([name for name in names if os.path.lexists(os.path.join(path, name))])


def work_tree_of(folder: str) -> str | None:
    """Return the top folder of the repository that a folder is in."""
    return next((each for each in (folder, *folders_above(folder)) if os.path.exists(os.path.join(each, ".git"))), None)


def pointed_to(path: str) -> str:
    """Return the folder that a `.git` file or a `commondir` file names. Links in it are not resolved."""
    target = _text_of(path).removeprefix("gitdir: ").strip()
    return os.path.normpath(os.path.join(os.path.dirname(path), target))


def storage_of(work_tree: str) -> list[str]:
    """Return the folders in which git keeps a work tree's history. Those of a linked work tree are outside it."""
    own = os.path.join(work_tree, ".git")
    own = pointed_to(own) if os.path.isfile(own) else own
    common = pointed_to(os.path.join(own, "commondir"))
    objects = os.path.join(common, "objects")
    borrowed = (os.path.join(objects, line, "..") for line in _text_of(f"{objects}/info/alternates").splitlines())
    return [*filter(is_git_folder, map(os.path.realpath, (own, common, *borrowed)))]


def runs_nothing(path: str) -> bool:
    """Return whether a git folder's `hooks` or `config` is as harmless as a fresh clone's."""
    if os.path.islink(path):
        return False
    if os.path.basename(path) == "hooks":
        return os.path.isdir(path) and os.access(path, os.R_OK) and all(n.endswith(".sample") for n in os.listdir(path))
    if not os.path.isfile(path) or not (text := _text_of(path)):
        return os.path.isfile(path) and not os.path.getsize(path)
    allowed: list[str] = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if section := re.fullmatch(r'\[(\w+)(?: "[^"\\]*")?\]', line):
            allowed = _PLAIN_KEYS.get(section[1].lower(), "").split()
        elif not (setting := re.fullmatch(r"([\w-]+) = [^\\\r]*", line)) or setting[1].lower() not in allowed:
            return False
    return True


def _text_of(path: str) -> str:
    return os.fsdecode(small_file_content(path, _MAX_CONFIG_BYTES))
