"""A follower whose connection is cut at every event loses nothing, and gets nothing twice."""

import json
import random
import socket
from collections import Counter

import pytest
from websockets.sync.client import connect

from support.agent import PATIENCE, until
from support.listener import TOKEN
from support.model import Reply
from support.postgres import store_table

COMMANDS = 3


class Follower:
    """Keeps what it got up to its last cursor, as the manual says, and is the only client that can approve."""

    def __init__(self, url, session, rng):
        self.url, self.session, self.rng = url, session, rng
        self.events, self.cursor, self.cuts = [], 0, 0

    @property
    def is_done(self):
        return any(event.get("stopReason") == "completed" for event in self.events)

    def attach(self):
        """Follow up to the next cursor, or less far, and cut the connection."""
        with connect(self.url, additional_headers={"Authorization": f"Bearer {TOKEN}"}, proxy=None) as self.socket:
            self._send(id="hello", method="initialize", params={"sdkVersion": 1, "capabilities": ["approval"]})
            follow = {"sessionId": self.session, "afterSeq": self.cursor, "followId": "mine"}
            self._send(id="follow", method="session/follow", params=follow)
            self._receive()
            self.socket.socket.shutdown(socket.SHUT_RDWR)
        self.cuts += 1

    def _receive(self):
        unconfirmed = []
        while True:
            message = json.loads(self.socket.recv(PATIENCE))
            if message.get("id") == "follow":
                self._send(id="list", method="approval/list", params={"sessionId": self.session})
            elif message.get("id") == "list":
                for waiting in message["result"]["approvals"]:
                    answer = {"approvalId": waiting["approvalId"], "approved": True}
                    self._send(id=waiting["approvalId"], method="approval/answer", params=answer)
            elif message.get("method") == "host/approval/request":
                if self.rng.random() < 0.5:
                    self._send(id=message["id"], result={"approved": True})
                return
            elif message.get("method") == "progress" and message["params"].get("followId"):
                unconfirmed.append(event := message["params"]["event"])
                if "seq" in event:
                    self.events += unconfirmed
                    self.cursor = event["seq"]
                    return
                if self.rng.random() < 0.3:
                    return

    def _send(self, **message):
        self.socket.send(json.dumps({"jsonrpc": "2.0", **message}))


def story(events):
    """The reply's text, and the stored events but for those of the text."""
    stored = [(event["type"], event["seq"]) for event in events if "seq" in event and event["type"] != "Token"]
    return "".join(event["text"] for event in events if event["type"] == "Token"), stored


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_lost_or_repeated_and_each_approval_is_answered_once(rig, listen, store_url, seed):
    listener, rng = listen(store_table(store_url)), random.Random(seed)
    pieces = [[f"{step}.{piece} " for piece in range(4)] for step in range(COMMANDS + 1)]
    rig.steps = [
        Reply(text, calls=[("shell", {"command": f"echo {step} >> log"})] * (step < COMMANDS), pause=rng.random() / 30)
        for step, text in enumerate(pieces)
    ]
    starter = listener.host({"approval/request": lambda _: {"defer": True}})
    session = starter.ask("session/create", cwd=str(rig.work))["sessionId"]
    starter.ask("turn/start", sessionId=session, input="go")
    starter.cut()

    follower = Follower(listener.url, session, rng)
    while not follower.is_done:
        follower.attach()

    witness = listener.host()
    witness.ask("session/follow", sessionId=session, followId="all")
    until(lambda: any(event["stopReason"] == "completed" for event in witness.events("Finished")))
    text, stored = story(follower.events)
    assert (text, stored) == story(witness.events())
    assert text == "".join(piece for step in pieces for piece in step)
    assert follower.cuts >= len(stored)
    assert (rig.work / "log").read_text().split() == [str(step) for step in range(COMMANDS)]
    answers = Counter(event["call"] for event in witness.log(session, "ApprovalAnswered"))
    assert list(answers.values()) == [1] * COMMANDS
