"""`acp-server listen`: how soon a new client gets its first token, and what a crowd of clients costs."""

import asyncio
import itertools
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

from websockets.asyncio.client import connect

from acp_runtime import system
from benchmarks.interfaces import AcpV1
from benchmarks.rig import bench, completed, medians, megabytes
from support.listener import TOKEN, Listener

RUNS = 15
CONNECTIONS, TURNS, WORDS = 1000, 200, 20  # the model says a word a second


def measure():
    system.allow_open_files(2 * CONNECTIONS)
    with bench() as rig, listening(rig) as listener:
        rounds = [_round(rig, listener) for _ in range(RUNS + 1)][1:]  # the first makes the store, and loads the rest
        return medians(rounds) | asyncio.run(_crowd(rig, listener))


def listening(rig):
    return Listener(rig.env | {"ACP_SERVER_TOKEN": TOKEN}, rig.work)


class Editor:
    """An ACP client with one session, and one request at a time."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.session, self.text, self.first_text = None, "", asyncio.Future()

    @classmethod
    @asynccontextmanager
    async def connected(cls, rig, listener):
        async with connect(listener.url, additional_headers={"Authorization": f"Bearer {TOKEN}"}, proxy=None) as socket:
            editor = cls(socket)
            await editor.ask("initialize", protocolVersion=1)
            editor.session = (await editor.ask("session/new", cwd=str(rig.work), mcpServers=[]))["sessionId"]
            yield editor

    async def turn(self, prompt):
        completed(await self.ask("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": prompt}]))

    async def ask(self, method, **params):
        await self._socket.send(
            json.dumps({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})
        )
        while "method" in (message := json.loads(await self._socket.recv())):
            if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                if not self.text:
                    self.first_text.set_result(time.perf_counter())
                self.text += update["content"]["text"]
        return message["result"]


async def first_token(rig, listener):
    """Return the milliseconds from before a new client connects to its first token."""
    begun = time.perf_counter()
    async with Editor.connected(rig, listener) as editor:
        await editor.turn("@@say 1")
        assert editor.text == "word ", editor.text
        return (await editor.first_text - begun) * 1000


def _round(rig, listener):
    with AcpV1(rig) as client:
        client.turn(*client.open(), "@@say 1")
    return {
        "spawn to first token over stdio, ms": client.first_text.result(),
        "connect to first token, ms": asyncio.run(first_token(rig, listener)),
    }


async def _crowd(rig, listener):
    rows = {"memory with no client, MB": megabytes(listener)}
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        editors = [await stack.enter_async_context(Editor.connected(rig, listener)) for _ in range(CONNECTIONS)]
        rows[f"with {CONNECTIONS:,} connections, each with a session, MB"] = megabytes(listener)
        turns = [tasks.create_task(editor.turn(f"@@idle {WORDS}")) for editor in editors[:TURNS]]
        await asyncio.gather(*(editor.first_text for editor in editors[:TURNS]))
        newcomer = median([await first_token(rig, listener) for _ in range(RUNS)])
        assert not any(turn.done() for turn in turns), "the turns were not all at work together"
    assert all(editor.text == "word " * WORDS for editor in editors[:TURNS])
    rows[f"peak with {TURNS} of them at work, MB"] = megabytes(listener, "VmHWM")
    return rows | {"connect to first token meanwhile, ms": newcomer}
