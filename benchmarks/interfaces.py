"""Every way to drive the server, behind the same few verbs.

`open` makes sessions, `start` begins a turn and returns a function that waits for its stop reason, and `cancel` stops
it. `list` gives the ids of the stored ones, for `resume` and `replay`. Text is collected as it streams.
"""

import json
import signal
import subprocess
import threading
import time
from contextlib import ExitStack

import msgspec

from acp_client import Client
from acp_protocol.sdk.methods import Input
from acp_protocol.values.progress import Token
from benchmarks.rig import completed, milliseconds
from support.agent import SERVER, Agent, Pending


class Interface(ExitStack):
    SETTLE_S = 0  # after the first turn, before anything is timed

    def __init__(self, rig):
        super().__init__()
        self.rig, self.heard = rig, []
        self.first_text = Pending()  # milliseconds after the spawn
        self._spawned = time.perf_counter()

    @property
    def text(self):
        return "".join(self.heard)

    def turn(self, session, prompt):
        """In milliseconds."""
        self.heard.clear()
        return milliseconds(lambda: completed({"stopReason": self.start(session, prompt)()}))

    def _hear(self, text):
        self.heard.append(text)
        if not self.first_text.done():
            self.first_text.set_result((time.perf_counter() - self._spawned) * 1000)

    def _hear_replies(self, events):
        for event in events:
            if event["type"] == "Replied":
                self._hear("".join(part.get("text", "") for part in event["message"]["content"]))


class _Wire(Interface):
    def __init__(self, rig, kind=Agent):
        super().__init__(rig)
        self.agent = self.enter_context(rig.spawn(kind))
        self.agent.received = self  # so that messages are seen as they come, and none is kept
        self.process = self.agent.process
        self._endings = {}
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def open(self, count=1):
        opened = [self.agent.begin(self.NEW, cwd=str(self.rig.work), mcpServers=[]) for _ in range(count)]
        return [each.result()["sessionId"] for each in opened]

    def resume(self, session):
        self.agent.ask("session/resume", sessionId=session, cwd=str(self.rig.work))
        return session

    def list(self):
        pages = [self.agent.ask("session/list")]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(self.agent.ask("session/list", cursor=cursor))
        return [each["sessionId"] for page in pages for each in page["sessions"]]

    def _until_ended(self, session, send):
        """For wires that answer a prompt at once, and tell of the turn's end in a notification."""
        ending = self._endings[session] = Pending()
        accepted = send()
        return lambda: accepted.result() and ending.result()


class AcpV1(_Wire):
    NEW = "session/new"

    def _greet(self):
        self.agent.ask("initialize", protocolVersion=1, clientCapabilities={})

    def start(self, session, prompt):
        pending = self._prompt(session, prompt)
        return lambda: pending.result()["stopReason"]

    def cancel(self, session):
        self.agent.notify("session/cancel", sessionId=session)

    def replay(self, session):
        self.agent.ask("session/load", sessionId=session, cwd=str(self.rig.work), mcpServers=[])

    def append(self, message):
        if message.get("method") == "session/update":
            self._update(message["params"]["sessionId"], message["params"]["update"])

    def _prompt(self, session, prompt):
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else prompt
        return self.agent.begin("session/prompt", sessionId=session, prompt=blocks)

    def _update(self, session, update):
        if update["sessionUpdate"] == "agent_message_chunk":
            self._hear(update["content"]["text"])


class AcpV2(AcpV1):
    def _greet(self):
        self.agent.ask("initialize", protocolVersion=2, info={"name": "benchmark", "version": "1"})

    def start(self, session, prompt):
        return self._until_ended(session, lambda: self._prompt(session, prompt))

    def replay(self, session):
        self.agent.ask("session/resume", sessionId=session, cwd=str(self.rig.work), replayFrom={"type": "start"})

    def _update(self, session, update):
        super()._update(session, update)
        if update["sessionUpdate"] == "agent_message":
            self._hear("".join(block["text"] for block in update.get("content", ())))
        elif "stopReason" in update and session in self._endings:
            self._endings.pop(session).set_result(update["stopReason"])


class RawSdk(_Wire):
    NEW = "session/create"

    def _greet(self):
        self.agent.ask("initialize", sdkVersion=1)

    def start(self, session, prompt):
        return self._until_ended(session, lambda: self.agent.begin("turn/start", sessionId=session, input=prompt))

    def cancel(self, session):
        self.agent.begin("turn/cancel", sessionId=session)

    def replay(self, session):
        seq = 0
        while events := self.agent.ask("session/events", sessionId=session, afterSeq=seq)["events"]:
            seq = events[-1]["seq"]
            self._hear_replies(events)

    def append(self, message):
        if message.get("method") == "progress":
            event = message["params"]["event"]
            if event["type"] == "Token":
                self._hear(event["text"])
            elif event["type"] == "Finished" and message["params"]["sessionId"] in self._endings:
                self._endings.pop(message["params"]["sessionId"]).set_result(event["stopReason"])


class PythonClient(Interface):
    def __init__(self, rig):
        super().__init__(rig)
        self._client = self.enter_context(Client(home=rig.home))
        self.process = self._client.aio._connection._server._process

    def open(self, count=1):
        return [self._client.create_session(self.rig.work) for _ in range(count)]

    def start(self, session, prompt):
        turn = session.start(msgspec.convert(prompt, Input))

        def stop_reason():
            for event in turn:
                if isinstance(event.data, Token):
                    self._hear(event.data.text)
            return turn.result().stop_reason

        return stop_reason

    def cancel(self, session):
        session.cancel()

    def resume(self, session):
        return self._client.resume_session(session)

    def replay(self, session):
        self._hear_replies(self.resume(session).events())

    def list(self):
        return [each.session_id for each in self._client.sessions()]


class Run(Interface):
    """Each turn is a process, so its times include a start and an exit. A session is the arguments that resume it."""

    def open(self):
        return [[]]

    def start(self, session, prompt):
        command = [SERVER, "run", "--json", *session, prompt]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = self.enter_context(subprocess.Popen(command, env=self.rig.env, cwd=self.rig.work, **pipes))
        self.callback(self.process.kill)
        listener = threading.Thread(target=self._listen)
        listener.start()

        def stop_reason():
            result = json.loads(self.process.stdout.read())
            listener.join()
            session[:] = self.resume(result["sessionId"])
            if result["stopReason"] == "completed":
                assert result["text"] in self.text, "the answer was not streamed"
                self.heard[:] = [result["text"]]  # without the rest of its progress
            return result["stopReason"]

        return stop_reason

    def cancel(self, session):
        self.process.send_signal(signal.SIGINT)

    def resume(self, session):
        return ["--resume", session]

    def replay(self, session):
        self._hear(self._sessions("show", session))

    def list(self):
        return [json.loads(line)["sessionId"] for line in self._sessions("--json").splitlines()]

    def _sessions(self, *arguments):
        return subprocess.check_output([SERVER, "sessions", *arguments], env=self.rig.env, text=True)

    def _listen(self):
        while progress := self.process.stderr.read1():
            self._hear(progress.decode(errors="replace"))


WAYS = {
    "ACP v1": (AcpV1, "openai-chat"),
    "ACP v2": (AcpV2, "openai-chat"),
    "raw SDK": (RawSdk, "openai-chat"),
    "Python client": (PythonClient, "openai-chat"),
    "`run`, a process a turn": (Run, "openai-chat"),
    "v1, Responses": (AcpV1, "openai-responses"),
    "v1, Anthropic": (AcpV1, "anthropic"),
}
