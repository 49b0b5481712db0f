"""Running the workloads on any ACP agent, whatever it calls its tools and however it words its requests."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import partial

from benchmarks.interfaces import AcpV1
from benchmarks.model import obey
from benchmarks.rig import process_tree
from support.agent import Editor
from support.model import Item, Reply, say
from support.rig import Rig

PATIENCE_S = 240
EXIT_S = 2
# For each of our tools, the names that agents give it. For each argument, the words that its name may hold.
_TOOLS = {
    "read_file": ("read_file", "read", "read_text_file"),
    "edit_file": ("edit_file", "edit"),
    "shell": ("shell", "bash", "run_shell_command", "exec_command"),
}
_ARGUMENTS = {"path": ("path",), "old_text": ("old",), "new_text": ("new",), "command": ("command", "cmd")}


class ForeignAgent(Editor):
    """An agent's process. Its requests for permission are granted, and output that is not JSON is skipped."""

    def __init__(self, env, cwd, command):
        super().__init__(env, cwd, command=command)
        self.handlers["session/request_permission"] = _allow

    def prepare(self, method, /, **params):
        message, pending = super().prepare(method, **params)
        pending.result = partial(pending.result, PATIENCE_S)
        return message, pending

    def close(self):
        """End it and the processes that it started, since not every agent exits when its input ends."""
        started = process_tree(self.process.pid) if self.process.poll() is None else []
        with suppress(OSError, subprocess.TimeoutExpired):
            self.process.stdin.close()
            self.process.wait(EXIT_S)
        for pid in started:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        super().close()

    def _read(self, lines):
        super()._read(line for line in lines if line.startswith(b"{"))


class ForeignAcp(AcpV1):
    """The interface that the `core` workloads use."""

    SETTLE_S = 0.5  # some agents go on loading after their first turn

    def __init__(self, rig, command):
        super().__init__(rig, partial(ForeignAgent, command=command))

    def _hear(self, text):
        if "word" in text:  # and not the agent's own greetings and warnings
            super()._hear(text)


class ForeignRig(Rig):
    """The rig that the `cost` workloads use."""

    def __init__(self, root, stack):
        super().__init__(root, stack)
        self.model.read, self.model.keep = read_any_history, False
        self.env["MODEL_URL"] = self.model.url

    def start(self, command):
        """Return the agent and a session in it."""
        agent = ForeignAgent(self.env, self.work, command)
        self.stack.callback(agent.close)
        agent.initialize()
        return agent, agent.ask("session/new", cwd=str(self.work), mcpServers=[])["sessionId"]

    def _script(self, request):
        if not request.tools:
            return _title(request)
        self.model.requests.append(request)
        return in_its_terms(super()._script(request), request)


def obey_any_agent(request):
    return in_its_terms(obey(request), request) if request.tools and request.since("@@") else _title(request)


def in_its_terms(reply, request):
    """Return a reply with its calls of our tools turned into calls of those that the request offers."""
    if not reply.calls:
        return reply
    offered = {spec.get("name"): spec for spec in (each.get("function", each) for each in request.body["tools"])}
    return replace(reply, calls=[_translate(offered, *each) for each in reply.calls])


def _translate(offered, ours, values):
    name = next((each for each in _TOOLS[ours] if each in offered), None)
    if name is None:
        return _translate(offered, "shell", {"command": f"cat {values['path']}"}) if ours == "read_file" else (ours, {})
    schema = offered[name].get("parameters") or offered[name]["input_schema"]
    required = schema.get("required", [])
    arguments = dict.fromkeys(required, "benchmark")  # such as a description of the call
    for key, value in values.items():
        alike = [each for each in schema["properties"] if any(word in each.lower() for word in _ARGUMENTS[key])]
        arguments[min(alike, key=lambda each: each not in required, default=key)] = value
    return name, arguments


def read_any_history(api, body):
    """Return a request's messages and results, without the checks that the tests hold our own requests to."""
    items = [Item("system", _text(body.get("instructions") or body.get("system")))]
    for message in body.get("messages") or body["input"]:
        content = message.get("content")
        if message.get("role") == "tool" or "output" in message:
            items.append(Item("result", _text(content or message.get("output"))))
        elif "role" in message:
            blocks = content if isinstance(content, list) else []
            items += (Item("result", _text(each["content"])) for each in blocks if each.get("type") == "tool_result")
            items += [Item(message["role"], text)] if (text := _text(content)) else []
    return items


def _text(content):
    return "\n".join(each["text"] for each in content if "text" in each) if isinstance(content, list) else content or ""


def _title(request):
    """Answer a request that is no step of the turn, such as one for the session's title."""
    if request.body.get("stream"):
        return say("Title")
    choice = {"index": 0, "message": {"role": "assistant", "content": "Title"}, "finish_reason": "stop"}
    return Reply(raw=[json.dumps({"choices": [choice]}).encode()], headers={"Content-Type": "application/json"})


def _allow(params):
    allowing = (option for option in params["options"] if option["kind"].startswith("allow"))
    option = min(allowing, key=lambda option: option["kind"] != "allow_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
