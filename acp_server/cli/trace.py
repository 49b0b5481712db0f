"""`acp-server trace`: what a session did, as a tree in the terminal or as a page."""

from argparse import Namespace
from urllib.parse import quote

from rich.console import Console

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.base.files import create_private
from acp_runtime.base.text import escape_controls
from acp_runtime.ports.store import complete_id
from acp_server.app.assembly import assemble
from acp_server.settings.sources import Flags
from acp_server.trace.page import page
from acp_server.trace.text import TextTree
from acp_server.trace.tree import Trace, read_trace

_WIDTH_IN_A_PIPE = 120


def trace(arguments: Namespace, flags: Flags) -> int:
    session_id, read = system.run(_read, arguments.id, flags, arguments.html is not None)
    if arguments.html is None:
        _print(read)
    else:
        _write(read, arguments.html or f"{quote(session_id, safe='')}.html")
    return 0


async def _read(prefix: str, flags: Flags, whole_output: bool) -> tuple[str, Trace]:
    async with assemble(flags) as assembly:
        store = assembly.open_store()
        session_id = await complete_id(store, prefix)
        return session_id, await read_trace(store, session_id, whole_output=whole_output)


def _print(read: Trace) -> None:
    console = Console()
    width = console.width if console.is_terminal else _WIDTH_IN_A_PIPE
    tree = TextTree(width, colour=console.color_system is not None and not console.no_color)
    try:
        print("\n".join(tree.lines(read)), flush=True)
    except BrokenPipeError:  # as with `| head`
        console.on_broken_pipe()


def _write(read: Trace, path: str) -> None:
    content = page(read)
    try:
        with create_private(path, overwrite=True) as file:  # as private as the store
            file.write(content)
    except OSError as error:
        raise Failure("invalid_input", f"{path} cannot be written: {error.strerror}") from None
    print(escape_controls(path))
