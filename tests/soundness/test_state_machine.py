"""Random mixes of everything that a client, a model and a host can do, against the real process."""

import contextlib
import itertools
import os
import re
import tempfile
import time
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, precondition, rule

from soundness.work import Follower, check_closed, start
from support.agent import PATIENCE, Refused
from support.host import Host
from support.model import Reply
from support.rig import APIS, Rig

REPLIES = [
    *("text", "slow", "tool", "two tools", "early calls", "guarded tool", "guarded tool", "script"),
    *("broken call", "empty", "refused", "rejected", "overloaded", "cut off", "cut off in calls"),
]
ANSWERS = ["fine", "slow", "error", "nonsense"]
EXPECTED_REFUSALS = {
    *("unknown_session", "unknown_turn", "unknown_approval", "blocked", "cancelled", "tool_name_clash"),
    *("session_busy", "nothing_to_undo", "nothing_to_redo"),
}


def marks(text):
    return re.findall(r"mark\d+", text)


class Conversation:
    """The marks that a log's history holds, worked out here without the product's fold."""

    def __init__(self):
        self.seen, self.before_replies = [], {}  # the second is by each whole reply's own mark
        self._before_turns, self._before_undos = {}, []
        self._calls, self._results, self._said_in_step = [], {}, []
        self._before_turn, self._before_step, self._is_paused = [], [], False

    def apply(self, event):
        match event["type"]:
            case "TurnStarted" if not (event.get("resumes") and self._is_paused):
                self._end_step()
                self._before_turn = self._before_turns[event["turn"]] = list(self.seen)
            case "TurnFinished":
                self._is_paused = event["stopReason"] == "awaiting_approval"
            case "Said":
                (self._said_in_step if self._calls else self.seen).extend(marks(str(event["content"])))
            case "Replied":
                self._reply(event)
            case "CallClosed" if event["outcome"] != "deferred":
                self._results[event["call"]] = marks(str(event["content"]))
            case "Refused":
                self._go_back_to(self._before_turn)
            case "Undone":
                self._end_step()
                self._before_undos.append(self.seen)
                self._go_back_to(self._before_turns[event["turn"]])
            case "Redone":
                self._go_back_to(self._before_undos.pop())
            case "Forked":
                self._go_back_to(self._before_step if self._calls else self.seen)
        if self._calls and self._results.keys() >= set(self._calls):
            self._end_step()

    def _reply(self, event):
        parts = event["message"]["content"]
        own = marks("".join(part["text"] for part in parts if part["type"] == "text"))
        self._before_step = list(self.seen)
        if own and event["stopReason"] == "completed":
            self.before_replies[own[0]] = self._before_step
        self.seen += own
        self._calls = [part["id"] for part in parts if part["type"] == "toolUse"]

    def _end_step(self):
        self.seen += itertools.chain(*(self._results.get(call, ()) for call in self._calls), self._said_in_step)
        self._calls, self._said_in_step = [], []

    def _go_back_to(self, seen):
        self.seen, self._calls, self._said_in_step, self._is_paused = list(seen), [], [], False


class Server(RuleBasedStateMachine):
    sessions = Bundle("sessions")

    def __init__(self):
        super().__init__()
        self.stack = contextlib.ExitStack()
        self.rig = Rig(Path(self.stack.enter_context(tempfile.TemporaryDirectory())), self.stack)
        self.rig.otherwise = self.reply
        self.numbers = itertools.count()
        self.replies, self.answers, self.saw, self.all_sessions = [], [], {}, []
        self.host, self.followers = None, {}

    def mark(self):
        return f"mark{next(self.numbers)} "

    def reply(self, request):
        if request.wants_summary:
            return Reply([" ".join(["Summary:", *marks(request.text)])], pause=0.003)
        kind, mark = self.replies.pop(0) if self.replies else "text", self.mark()
        saw = marks(request.text)
        self.saw[mark.strip()] = list(dict.fromkeys(saw)) if "Summary:" in request.text else saw
        tool = "own", {}
        return {
            "text": Reply([mark]),
            "slow": Reply([mark, *["word "] * 10], pause=0.003),
            "tool": Reply([mark], [tool]),
            "two tools": Reply([mark], [tool, tool]),
            "early calls": Reply([mark], [tool, tool, tool], pause=0.003),
            "guarded tool": Reply([mark], [tool, ("guarded", {}), tool], pause=0.003),
            "script": Reply([mark], [("run_code", {"code": "print(await own(), await own())"})]),
            "broken call": Reply([mark], [("own", '{"n": ')]),
            "empty": Reply(),
            "refused": Reply([mark], [tool, ("guarded", {}), tool], pause=0.003, stop="refusal"),
            "rejected": Reply(["bad request"], status=400),
            "overloaded": Reply(["overloaded"], status=503),
            "cut off": Reply([mark], drop=True),
            "cut off in calls": Reply([mark], [tool, tool], pause=0.003, drop=True),
        }[kind]

    def answering(self, fine):
        def answer(_):
            kind = self.answers.pop(0) if self.answers else "fine"
            time.sleep(0.02 if kind == "slow" else 0)
            if kind == "error":
                raise Refused(1)
            return 7 if kind == "nonsense" else fine()

        return answer

    def equip(self, session):
        tool = {"name": "own", "description": "", "inputSchema": {}, "readOnly": True}
        guarded = tool | {"name": "guarded", "needsApproval": True}
        with contextlib.suppress(Refused):  # it still has the tool, if it was not closed
            self.host.ask("tool/register", sessionId=session, tools=[tool, guarded])
        self.all_sessions.append(session)
        return session

    @initialize(target=sessions, api=st.sampled_from(APIS))
    def begin(self, api):
        self.rig.configure("retry_delay_s = 0", api=api)
        self.host = self.rig.spawn(kind=Host)
        self.host.handlers = {
            "host/tool/call": self.answering(lambda: {"success": True, "output": self.mark()}),
            "host/security/authorizeTool": self.answering(lambda: {"decision": "allow"}),
            "host/security/screenInput": self.answering(lambda: {"outcome": "pass"}),
            "host/approval/request": self.answering(lambda: {"defer": True}),
            "host/learning/turnComplete": self.answering(dict),
        }
        self.host.ask("initialize", sdkVersion=1, capabilities=["security", "learning", "approval"])
        return self.equip(self.host.ask("session/create", cwd=str(self.rig.work))["sessionId"])

    @rule(
        session=sessions,
        method=st.sampled_from(["turn/start", "turn/start", "turn/steer", "turn/inject"]),
        interrupt=st.booleans(),
        replies=st.lists(st.sampled_from(REPLIES), max_size=4),
        answers=st.lists(st.sampled_from(ANSWERS), max_size=3),
    )
    def speak(self, session, method, interrupt, replies, answers):
        self.replies += replies
        self.answers += ["fine", "fine", *answers]
        self.host.begin(method, sessionId=session, input=self.mark(), ifBusy="interrupt" if interrupt else "queue")

    @rule(session=sessions, replies=st.lists(st.sampled_from(REPLIES), max_size=2))
    def set_a_goal(self, session, replies):
        self.replies += ["guarded tool", *replies]
        self.host.begin("turn/start", sessionId=session, input=self.mark(), until="true")

    @rule(approved=st.booleans())
    def answer(self, approved):
        for request in self.host.params("host/approval/request")[-2:]:
            self.host.begin("approval/answer", approvalId=request["approvalId"], approved=approved)

    @rule(session=sessions, method=st.sampled_from(["session/undo", "session/redo", "session/compact"]))
    def rewrite(self, session, method):
        self.host.begin(method, sessionId=session)

    @precondition(lambda self: not self.followers)
    @rule(session=sessions)
    def follow_from_another_process(self, session):
        self.followers[session] = Follower(start(self.rig), session)

    @rule(session=sessions, method=st.sampled_from(["turn/cancel", "session/close"]))
    def stop(self, session, method):
        self.host.begin(method, sessionId=session)

    @rule(session=sessions)
    def load(self, session):
        self.equip(self.host.ask("session/resume", sessionId=session)["sessionId"])

    @rule(target=sessions, session=sessions)
    def fork(self, session):
        return self.equip(self.host.ask("session/fork", sessionId=session)["sessionId"])

    @rule(milliseconds=st.integers(1, 30))
    def let_it_work(self, milliseconds):
        time.sleep(milliseconds / 1000)

    def teardown(self):
        with self.stack:
            if self.host:
                self.check()

    def check(self):
        host = self.host
        for pending in list(host.asked.values()):
            error = pending.exception(PATIENCE)
            assert error is None or error.reason in EXPECTED_REFUSALS, error
        self.replies.clear()
        self.answers.clear()
        for session in set(self.all_sessions):
            self.load(session)
            last = host.start(session, self.mark())
            assert last.result()["stopReason"] == "completed"
            log, conversation = host.log(session), Conversation()
            check_closed(log)
            for event in log:
                conversation.apply(event)
            assert {reply: self.saw[reply] for reply in conversation.before_replies} == conversation.before_replies
            if follower := self.followers.get(session):
                follower.check(last.turn)
        host.ask("shutdown")
        host.check_pairs()
        assert sorted(message["id"] for message in host.received if "method" not in message) == sorted(host.asked)
        assert not self.rig.model.rejected
        assert not host.stderr


TestServer = Server.TestCase
TestServer.settings = settings(max_examples=int(os.environ.get("MACHINE_RUNS", "15")), stateful_step_count=30)
