"""Large jobs that any interface can be given. Each takes a `Trial`, checks its output, and yields rows of costs."""

import base64
import json
import os

from benchmarks import inputs
from benchmarks.inputs import LINE, MB
from benchmarks.interfaces import Run
from benchmarks.model import PAGE, PIECE, calling
from benchmarks.rig import completed
from benchmarks.stored import ANSWER
from support import mcp_raw


def long_session(trial):
    turns = 10_000 // trial.divisor
    stored = inputs.long_session(trial.rig, turns)
    with trial.client() as client:
        with trial.measuring(client) as cost:
            session = client.resume(stored)
            client.turn(session, "@@say 1")
        yield "resume 10,000 turns, and take one more", cost
        yield "the turn after that", trial.turn(client, session, "@@say 1")
    with trial.client() as client, trial.measuring(client) as cost:
        client.replay(stored)
    assert client.text.count(ANSWER) == turns
    yield "load and replay 10,000 turns", cost


def listing(trial):
    stored = inputs.short_sessions(trial.rig, 10_000 // trial.divisor)
    with trial.client() as client, trial.measuring(client) as cost:
        listed = client.list()
    assert set(listed) > stored
    yield "list 10,000 sessions", cost


def end_of_log(trial):
    last = inputs.log(trial.rig, 1024 // trial.divisor)
    yield "read the end of a 1 GB log", trial.call(f"{last}\tthe end", "read_file", path="log", offset=last - 50)


def edit(trial):
    half = "".join(f"{number:08} {LINE[9:]}" for number in range(10 * MB // len(LINE) // trial.divisor))
    path = trial.rig.work / "a"
    for row, old, new in ("edit a 20 MB file", "middle", "centre"), ("edit its every line", "INFO", "WARNING"):
        path.write_text(text := f"{half}middle\n{half}")
        yield row, trial.call("Edited", "edit_file", path="a", old_text=old, new_text=new, replace_all=True)
        assert path.read_text() == text.replace(old, new)


def loud_command(trial):
    yield "a command that prints 1 GB", trial.call("the end", "shell", command=inputs.flood(1024 // trial.divisor))


def image(trial):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + os.urandom(20 * MB // trial.divisor - 8)).decode()
    prompt = [{"type": "image", "mimeType": "image/png", "data": data}, {"type": "text", "text": "@@measure 1"}]
    if trial.interface is not Run:  # which takes only text
        with trial.warm() as (client, session):
            yield "a 20 MB image", trial.turn(client, session, prompt)
            assert int(client.text) > len(data)


def long_arguments(trial):
    pieces, path = 50_000 // trial.divisor, trial.rig.work / "written.txt"
    for row, settings in ("arguments in 50,000 pieces", ""), ("the same call as text", 'tool_dispatcher = "xml"'):
        with trial.warm(settings) as (client, session):
            yield row, trial.turn(client, session, f"@@write {pieces}")
        assert path.read_text() == PIECE * pieces
        path.unlink()


def long_reply(trial):
    pages = 10_000 // trial.divisor
    with trial.warm() as (client, session):
        yield "a 10 MB reply", trial.turn(client, session, f"@@pages {pages}")
        assert client.text == PAGE * pages


def mcp_tools(trial):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in ("result", "owner", "label")}}
    names = [f"tool{number}" for number in range(300 // trial.divisor)]
    tools = [mcp_raw.tool(name, schema) | {"description": LINE * 2} for name in names]
    with trial.client(f"[mcp.many]\ncommand = {json.dumps(mcp_raw.command(pages=[tools]))}") as client:
        with trial.measuring(client) as cost:
            [session] = client.open()
            client.turn(session, "@@say 1")
        yield "300 MCP tools, the first turn", cost
        result = json.dumps({"content": [{"type": "text", "text": "it ran"}]})
        prompt = calling("use_tool", name=f"mcp__many__{names[-1]}", arguments={"result": result})
        client.turn(session, prompt)
        yield "a turn that calls one", trial.turn(client, session, prompt)
        assert client.text == "it ran", client.text


def open_sessions(trial):
    if trial.interface is not Run:  # which has one session
        with trial.warm() as (client, _):
            yield from fill_with_sessions(trial, client)


def fill_with_sessions(trial, client):
    with trial.measuring(client) as cost:
        sessions = client.open(1000 // trial.divisor)
    yield "open 1,000 sessions", cost
    with trial.measuring(client) as cost:
        for ending in [client.start(session, "@@pages 50") for session in sessions]:
            completed({"stopReason": ending()})
    assert len(client.text) == len(PAGE) * 50 * len(sessions)
    yield "a turn of 50 KB in each, at once", cost


WORKLOADS = long_session, listing, end_of_log, edit, loud_command, image, long_arguments, long_reply, mcp_tools
