"""A folder's standing instructions: its `AGENTS.md`, or else its `CLAUDE.md`."""

import os

from acp_runtime.base.paths import is_within
from acp_runtime.base.text import well_formed
from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.reading import project_folders, read_text, resolve_within

MAX_GUIDE_BYTES = 64 * 1024
_NAMES = "AGENTS.md", "CLAUDE.md", os.path.join(".claude", "CLAUDE.md")


def standing_guides(cwd: str, user_folder: str) -> tuple[list[str], list[str]]:
    """The user's guide and those from the project's root down to `cwd`, and notices about any that are broken."""
    folders = project_folders(cwd)
    texts, notices = [], []
    for folder, root in ((user_folder, None), *((folder, folders[0]) for folder in folders)):
        if path := _guide_in(folder):
            try:
                texts.append(_read(path, root))
            except BrokenFile as problem:
                notices.append(f"{path} {problem.message}")
    return texts, notices


def guides_near(cwd: str, path: str) -> list[tuple[str, str]]:
    """The file and text of each guide below `cwd` on the way to `path`, outermost first."""
    cwd = os.path.realpath(cwd)
    folder = os.path.realpath(os.path.join(cwd, path))
    guides = []
    while folder != cwd and is_within(folder, cwd):
        if (file := _guide_in(folder)) and file != _guide_in(os.path.dirname(folder)):
            try:
                text = _read(file, project_folders(cwd)[0])
            except BrokenFile as problem:
                text = f"{file} {problem.message}. Tell the user."
            if text:
                guides.append((well_formed(file), well_formed(text)))
        folder = os.path.dirname(folder)
    return guides[::-1]


def _guide_in(folder: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in _NAMES)), None)


def _read(path: str, root: str | None) -> str:
    text, more = read_text(resolve_within(path, root), MAX_GUIDE_BYTES)
    cut = "\n[The file goes on: read the rest when you need it.]" if more else ""
    return text.strip() and f'<instructions from="{path}">\n{text.strip()}{cut}\n</instructions>'
