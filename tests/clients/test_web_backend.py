"""The example of a web back end, as real uvicorn processes on one store."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2

from support.agent import PATIENCE
from support.model import Reply, call, chat_chunk, say, sse

EXAMPLES = Path(__file__).parents[2] / "clients" / "examples"


@contextmanager
def replica(rig):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        options = "--app-dir", EXAMPLES, "--fd", str(listening.fileno()), "--log-level", "warning"
        command = sys.executable, "-m", "uvicorn", "web_backend:app", *options
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        with subprocess.Popen(command, env=rig.env, cwd=rig.work, pass_fds=[listening.fileno()], stderr=-1) as process:
            try:
                with httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                    yield http
            finally:
                process.terminate()
            assert process.communicate(timeout=PATIENCE)[1] == b""


@contextmanager
def page(http, chat, last_id=None):
    """Open the chat's event stream, and yield a function that reads it up to an event of some type."""
    with http.stream("GET", f"{chat}/events", headers={"Last-Event-ID": str(last_id or 0)}) as response:
        lines = (line for line in response.iter_lines() if line.startswith("data:"))
        events, read = (json.loads(line.removeprefix("data:"))["event"] for line in lines), []

        def read_until(kind):
            for event in events:
                read.append(event)
                if event["type"] == kind:
                    break
            return read

        yield read_until


def new_chat(http):
    return f"/chats/{http.post('/chats').json()['chat']}"


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "Token")


def test_a_reload_in_mid_reply_loses_and_repeats_nothing_on_either_replica(rig):
    gate = rig.gate()

    def frames():
        yield chat_chunk({"content": "one "})
        gate.then(None)(None)
        yield from (chat_chunk({"content": "two"}, "stop"), sse("[DONE]"))

    rig.steps = [Reply(raw=frames())]
    with replica(rig) as first, replica(rig) as second:
        chat = new_chat(first)
        message = {"content": "go", "headers": {"Idempotency-Key": "once"}}
        with page(first, chat) as open_tab:
            turn = first.post(f"{chat}/messages", **message).json()
            seen = open_tab("Token")
            last_id = max(event.get("seq", 0) for event in seen)
            assert second.post(f"{chat}/messages", **message).json() == turn
            with page(first, chat) as reloaded, page(second, chat, last_id) as reconnected:
                assert text_of(reloaded("Token")) == text_of(reconnected("Token")) == "one "
                gate.open()
                assert [text_of(tab("Finished")) for tab in (open_tab, reloaded, reconnected)] == ["one two"] * 3
    assert len(rig.model.requests) == 1


def test_an_approval_is_answered_once_after_a_restart(rig):
    rig.steps = [call("refund", order="A7"), say("Done.")]
    with replica(rig) as http:
        chat = new_chat(http)
        http.post(f"{chat}/messages", content="Refund A7.")
        with page(http, chat) as tab:
            stopped = tab("Finished")[-1]
    assert stopped["stopReason"] == "awaiting_approval"

    with replica(rig) as http, page(http, chat, stopped["seq"]) as tab:
        [waiting] = http.get(f"{chat}/approvals").json()
        assert waiting["arguments"] == {"order": "A7"}
        path = f"approvals/{waiting['approvalId']}"
        answers = [http.post(f"{each}/{path}", json={"approved": True}) for each in (new_chat(http), chat, chat)]
        assert [answer.status_code for answer in answers] == [409, 200, 409]
        assert text_of(tab("Finished")) == "Done."
    assert rig.last.results() == ["A7 was refunded"]
