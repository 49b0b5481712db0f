"""Framing, bad messages and the life of the process."""

import fcntl
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import termios

import pytest

from support.agent import PATIENCE, SERVER, Editor, until
from support.model import Reply, call, say

HELLO = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}'


def test_each_bad_line_gets_its_error_and_the_connection_lives(rig):
    agent, session = rig.open()
    deep = b"[" * 200_000 + b"]" * 200_000
    cases = [
        (b"not json", None, -32700),
        (b"\xff\xfe", None, -32700),
        (b'{"jsonrpc":"2.0","id":"a"', None, -32700),
        (b'{"jsonrpc":"2.0","id":"b","method":"session/list","params":{"x":%s}}' % deep, None, -32700),
        (b'"' + b"x" * (64 << 20) + b'"', None, -32600),
        (b"[]", None, -32600),
        (b"[" + HELLO + b"]", None, -32600),
        (b"7", None, -32600),
        (b"{}", None, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"session/list"}', None, -32600),
        (b'{"id":"c","method":"session/list"}', "c", -32600),
        (b'{"jsonrpc":"2.0","id":"d","method":5}', "d", -32600),
        (b'{"jsonrpc":"2.0","id":"e","method":"no/such"}', "e", -32601),
        (b'{"jsonrpc":"2.0","id":"f","method":"session/new","params":{"cwd":5}}', "f", -32602),
        (b'{"jsonrpc":"2.0","id":"g","method":"session/new","params":{"cwd":"\xff"}}', "g", -32602),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"session/new","params":[]}', 1.5, -32602),
    ]
    agent.received.clear()
    agent.write(b"".join(line + b"\n" for line, _, _ in cases))
    rig.turn(agent, session)
    errors = [(message["id"], message["error"]["code"]) for message in agent.received if "error" in message]
    assert errors == [(number, code) for _, number, code in cases]


def test_notifications_and_stray_responses_are_never_answered(rig):
    agent, _ = rig.open()
    agent.received.clear()
    agent.write(b"\n \r\n")
    agent.send(
        {"method": "no/such"},
        {"method": "session/cancel", "params": {"sessionId": 5}},
        {"method": "session/cancel", "params": {"sessionId": "unknown"}},
        {"method": "session/list"},
        {"method": "$/cancel_request", "params": {"requestId": 999}},
        {"id": 999, "result": {}},
        {"id": None, "error": {"code": -32700, "message": "no"}},
    )
    agent.ask("session/list")
    assert len(agent.received) == 1


def test_initialize_comes_first_and_offers_the_highest_version(rig):
    agent = rig.spawn()
    assert agent.refusal("session/list").code == -32600
    assert agent.refusal("initialize", protocolVersion="one").code == -32602
    assert agent.ask("initialize", protocolVersion=65535)["protocolVersion"] == 2
    assert agent.ask("session/list") == {"sessions": []}


def test_long_lines_and_odd_characters_reach_the_model(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="x" * 2_000_000 + "a\u2028b\x00c\ud83d")
    assert "x" * 2_000_000 + "a\u2028b\x00c\ufffd" in rig.last.text


def test_stdin_may_be_a_file_with_crlf_and_no_last_line_end(rig):
    path = rig.file("requests", HELLO + b'\r\n{"jsonrpc":"2.0","id":2,"method":"session/list"}')
    with path.open() as requests:
        done = rig.command(stdin=requests)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines() if "result" in line] == [1, 2]
    assert done.returncode == 0


def test_stdio_may_be_one_socket(rig):
    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen([SERVER], env=rig.env, stdin=theirs, stdout=theirs) as process:
        ours.sendall(HELLO + b"\n")
        ours.shutdown(socket.SHUT_WR)
        assert json.loads(ours.makefile().readline())["result"]["protocolVersion"] == 1
        assert process.wait(PATIENCE) == 0


def test_stdin_may_be_a_terminal_which_is_left_as_it_was(rig):
    keyboard, terminal = pty.openpty()
    with subprocess.Popen([SERVER], env=rig.env, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(keyboard, HELLO + b"\n\x04")
        assert json.loads(process.stdout.read())["result"]["protocolVersion"] == 1
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)


def test_prints_and_children_cannot_reach_the_protocol(rig):
    noisy = (
        "import os, signal; from acp_server.__main__ import main\n"
        "signal.signal(signal.SIGUSR1, lambda *_: (print('stray', flush=True), os.system('cat; echo child')))\n"
        "main()"
    )
    agent = Editor(rig.env, rig.root, command=(sys.executable, "-c", noisy))
    rig.stack.callback(agent.close)
    agent.initialize()
    agent.process.send_signal(signal.SIGUSR1)
    assert agent.ask("session/list") == {"sessions": []}
    until(lambda: "stray\nchild" in agent.stderr)


def unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_a_slow_reader_loses_nothing(rig):
    agent, session = rig.open()
    pieces = [f"{number:07} " * 20 for number in range(30_000)]
    agent.reading.clear()
    running = rig.begin(agent, session, Reply(pieces))
    until(lambda: unread_bytes(agent.process.stdout) >= 8192)  # and the reply is far larger than the pipe
    agent.reading.set()
    running.result()
    assert agent.text() == "".join(pieces)


@pytest.mark.parametrize("ending", ["eof", "sigterm"])
def test_leaving_saves_the_turn_and_ends_every_command(rig, ending):
    agent, session = rig.open("full")
    behind, ahead = rig.sleeper(), rig.sleeper()
    steps = call("shell", command=f"{behind.command} &"), call("shell", command=ahead.command)
    running = rig.begin(agent, session, *steps)
    ahead.wait()
    behind.wait()
    agent.process.stdin.close() if ending == "eof" else agent.process.terminate()
    assert agent.process.wait(PATIENCE) == 0
    assert running.exception().reason == "interrupted"
    until(lambda: behind.gone() and ahead.gone())
    assert "process ended" in rig.turn(rig.reopen(session), session)[1]


def test_a_broken_pipe_ends_the_process(rig):
    with subprocess.Popen([SERVER], env=rig.env, stdin=-1, stdout=-1, stderr=-1, bufsize=0) as process:
        process.stdout.close()
        process.stdin.write(HELLO + b"\n")
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read() == b""


def test_pipelined_messages_take_effect_in_order(rig):
    first, session = rig.open()
    rig.turn(first, session, say("x" * 3_000_000))
    agent = rig.editor()
    rig.steps = [rig.gate().then(say("late"))]
    prompt = {"sessionId": session, "prompt": [{"type": "text", "text": "again"}]}
    load, loaded = agent.prepare("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
    ask, asked = agent.prepare("session/prompt", **prompt)
    agent.send(load, ask, {"method": "session/cancel", "params": {"sessionId": session}})
    assert "modes" in loaded.result()
    assert asked.result()["stopReason"] == "cancelled"
