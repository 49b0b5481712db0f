"""Creating or opening the session that the options of `run` and `chat` ask for."""

import os
from argparse import Namespace
from typing import Any

from msgspec.structs import replace

from acp_protocol.values.tools import ToolFilter
from acp_runtime import Failure, Runtime, Session
from acp_runtime.ports.store import Store, complete_id
from acp_server.settings.sources import Flags


def is_resuming(arguments: Namespace) -> bool:
    return arguments.resume is not None or arguments.latest


async def open_session(runtime: Runtime, store: Store, arguments: Namespace, flags: Flags) -> Session:
    """Return a new session, or the stored one that is asked for, with the options that were given."""
    cwd = os.path.abspath(arguments.cwd or ".")
    if not is_resuming(arguments):
        return await runtime.create(cwd, **_options(arguments, flags, ToolFilter()))
    session_id = await (_latest(runtime, cwd) if arguments.latest else complete_id(store, arguments.resume))
    async with runtime.opening(session_id, arguments.cwd and cwd, root_only=True) as session:
        await session.configure(**_options(arguments, flags, session.options.tool_filter))
        return session


async def _latest(runtime: Runtime, cwd: str) -> str:
    cursor = None
    while True:
        page = await runtime.list(cwd, cursor, with_empty=False)
        if page.sessions:
            return page.sessions[0].session_id
        if (cursor := page.next_cursor) is None:
            raise Failure("unknown_session", f"there is no session to continue in {cwd}")


def _options(arguments: Namespace, flags: Flags, tool_filter: ToolFilter) -> dict[str, Any]:
    """Return the options that were given, as fields of `SessionOptions`."""
    options = {
        "model": flags.model,
        "mode": flags.mode,
        "agent": arguments.agent,
        "system_prompt": arguments.system_prompt,
        "extra_prompt": arguments.append_system_prompt,
        "tool_filter": None if arguments.tools is None else replace(tool_filter, allow=arguments.tools),
    }
    return {name: value for name, value in options.items() if value is not None}
