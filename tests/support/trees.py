"""Comparing folders byte for byte, and changing them as a user would."""

import os
import subprocess

GIT = "git -c user.name=test -c user.email=test@example.com"


def tree(root):
    """Return every file with its run bit, every link and every folder below `root`, but for `.git`."""
    found = {}
    for folder, folders, names in root.walk():
        folders[:] = [name for name in folders if name != ".git"]
        found |= {str((folder / name).relative_to(root)): "folder" for name in folders}
        for path in (folder / name for name in names):
            is_link = path.is_symlink()
            state = os.readlink(path) if is_link else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
            found[str(path.relative_to(root))] = state
    return found


def sh(folder, line):
    return subprocess.run(["bash", "-ec", line], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    sh(folder, f"git init -q; git add -A; {GIT} commit -qm first --allow-empty")


def numbered(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(1, count + 1))
