"""A raw JSON-RPC client for the real process. It shares no code with the product."""

import contextlib
import itertools
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

SERVER = str(Path(sys.executable).with_name("acp-server"))
PATIENCE = 30  # only so that a hung test ends


class Refused(Exception):
    def __init__(self, code, message="refused", data=None):
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    @property
    def reason(self):
        return self.data["reason"]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def choose(option_id):
    return lambda _: {"outcome": {"outcome": "selected", "optionId": option_id}}


class Pending(Future):
    def result(self, timeout=PATIENCE):
        return super().result(timeout)


class Agent:
    """`received` holds all that the process has sent, in order. `handlers` answer its requests, each in a thread."""

    def __init__(self, env, cwd, arguments=(), command=(SERVER,)):
        self._stderr = Path(env["HOME"], "stderr.log")
        with self._stderr.open("ab") as stderr:
            self.process = subprocess.Popen(
                [*command, *arguments], env=env, cwd=cwd, stdin=-1, stdout=-1, stderr=stderr
            )
        self._start_reading(self.process.stdout)

    def _start_reading(self, lines):
        self.handlers = {"session/request_permission": choose("allow_once")}
        self.received = []
        self.asked = {}
        self.reading = threading.Event()
        self.reading.set()
        self._ids = itertools.count(1)
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, args=(lines,), daemon=True)
        self._reader.start()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def write(self, data):
        with self._writing:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def send(self, *messages):
        self.write(b"".join(json.dumps({"jsonrpc": "2.0", **each}).encode() + b"\n" for each in messages))

    def notify(self, method, /, **params):
        self.send({"method": method, "params": params})

    def prepare(self, method, /, **params):
        """A request that is not yet sent, and its answer."""
        pending = Pending()
        pending.id, pending.method, pending.params = next(self._ids), method, params
        self.asked[pending.id] = pending
        return {"id": pending.id, "method": method, "params": params}, pending

    def begin(self, method, /, **params):
        message, pending = self.prepare(method, **params)
        self.send(message)
        return pending

    def ask(self, method, /, **params):
        return self.begin(method, **params).result()

    def refusal(self, method, /, **params):
        error = self.begin(method, **params).exception(PATIENCE)
        assert isinstance(error, Refused), f"{method} was not refused"
        return error

    def params(self, method):
        return [message["params"] for message in list(self.received) if message.get("method") == method]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def close(self):
        self.reading.set()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.kill()
            self.process.stdout.close()

    def _read(self, lines):
        for line in lines:
            self.reading.wait()
            if not line.endswith(b"\n"):
                break
            message = json.loads(line)
            self.received.append(message)
            if "method" not in message and (pending := self.asked.get(message["id"])):
                if "error" in message:
                    pending.set_exception(Refused(**message["error"]))
                else:
                    pending.set_result(message["result"])
            elif "method" in message and "id" in message:
                threading.Thread(target=self._answer, args=(message,), daemon=True).start()
        for pending in list(self.asked.values()):
            if not pending.done():
                pending.set_exception(EOFError(f"the server closed its output: {self.stderr}"))

    def _answer(self, message):
        try:
            if message["method"] not in self.handlers:
                raise Refused(-32601, "no such method")
            reply = {"result": self.handlers[message["method"]](message["params"])}
        except Refused as error:
            reply = {"error": {"code": error.code, "message": error.message}}
        with contextlib.suppress(OSError, ValueError):
            self.send({"id": message["id"], **reply})


class Editor(Agent):
    """An ACP v1 client."""

    @property
    def version(self):
        greetings = (each for each in self.asked.values() if each.method == "initialize" and each.done())
        return [each.result()["protocolVersion"] for each in greetings if not each.exception()][-1]

    def initialize(self, **capabilities):
        return self.ask("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def prompt(self, session, *blocks):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks or ["go"]]
        return self.begin("session/prompt", sessionId=session, prompt=blocks)

    def updates(self, *kinds, session=None):
        return [
            each["update"]
            for each in self.params("session/update")
            if (not kinds or each["update"]["sessionUpdate"] in kinds) and session in (None, each["sessionId"])
        ]

    def heard(self, kind, session=None, **fields):
        """Waits for the first such update."""
        return until(lambda: [u for u in self.updates(kind, session=session) if fields.items() <= u.items()])[0]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session=session))

    def statuses(self):
        """The statuses that each tool call went through."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            if "status" in update:
                calls.setdefault(update["toolCallId"], []).append(update["status"])
        return list(calls.values())
