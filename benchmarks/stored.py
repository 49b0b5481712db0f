"""Sessions that are written straight into the store, since running their turns would take minutes."""

from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from msgspec.json import encode

from acp_protocol.values.messages import AssistantMessage, Text, ToolUse, Usage
from acp_protocol.values.tools import Diff, ToolView
from acp_runtime.log import events
from acp_runtime.ports.options import SessionOptions
from acp_runtime.ports.store import NewSession
from acp_server.app.stores import open_store
from acp_server.settings.folders import Folders

ANSWER = "Done."
_SOURCE = "".join(f"value_{line} = compute({line})\n" for line in range(100))
_USAGE = Usage(20_000, 200, 18_000)


def store_sessions(rig, names, turns, steps):
    async def write():
        async with _store(rig) as store:
            for name in names:
                first = encode(events.Configured(SessionOptions(str(rig.work))))
                stored, seq = await store.create(NewSession(name, str(rig.work), "Look into turn0"), [first]), 1
                await stored.acquire()
                for turn in range(turns):
                    bodies = [encode(event) for event in _turn(f"turn{turn}", steps)]
                    await stored.append(seq, bodies, ())
                    seq += len(bodies)
                await stored.release()

    anyio.run(write)


@asynccontextmanager
async def _store(rig):
    async with anyio.create_task_group() as tasks, AsyncExitStack() as owned:
        yield open_store(None, Folders(str(rig.home), str(rig.home)), "default", tasks, owned)


def _turn(turn, steps):
    """Four events, and four more for each step. Every fourth step is an edit."""
    yield events.TurnStarted(turn, "general")
    yield events.Said(turn, turn, (Text(f"Look into {turn}, and fix what you find."),))
    for step in range(1, steps + 1):
        call, tool = f"{turn}-{step}", "read_file" if step % 4 else "edit_file"
        message = AssistantMessage((Text("Next, this file."), ToolUse(call, tool, '{"path": "a.py"}')), "lab/test")
        diffs = () if step % 4 else (Diff("a.py", _SOURCE, _SOURCE.replace("(50)", f"({call!r})")),)
        yield events.Replied(turn, f"reply-{call}", message, "completed", _USAGE, 0.01)
        yield events.CallOpened(turn, call, tool, {"path": "a.py"}, ToolView("a.py", "other"))
        yield events.CallRunning(turn, call)
        yield events.CallClosed(turn, call, "success", (Text("Edited." if diffs else _SOURCE),), diffs=diffs)
    yield events.Replied(turn, f"reply-{turn}", AssistantMessage((Text(ANSWER),)), "completed", _USAGE, 0.01)
    yield events.TurnFinished(turn, "completed", _USAGE)
