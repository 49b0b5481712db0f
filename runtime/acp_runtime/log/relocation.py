"""Moving a session to the new place of a directory that was moved or renamed."""

import os

from msgspec.structs import replace

from acp_runtime.log import events
from acp_runtime.log.journal import Journal
from acp_runtime.workspace.paths import is_within


async def relocate(journal: Journal, cwd: str) -> None:
    """Log the session's new directory, and tell the model. The session must not be open in this process.

    Additional directories inside the old one move with it, and those that are gone are dropped.
    """
    async with journal.held():
        options = journal.state.options
        old = os.path.normpath(options.cwd)
        directories = [
            os.path.normpath(os.path.join(cwd, os.path.relpath(each, old))) if is_within(each, old) else each
            for each in options.directories
        ]
        moved = replace(options, cwd=cwd, directories=tuple(filter(os.path.isdir, directories)))
        note = f"The working directory has moved from {old} to {cwd}. Use the new path from now on."
        await journal.commit(events.Configured(moved), events.Noted(note))
