"""What the model sees of a command's output: rendered, folded, cut, and searchable."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.logs import fold
from acp_runtime.base.terminal import StyleFilter, render
from support.model import call
from support.rig import KEY

WORDS = "parse render token cache user order total empty nested limit retry header stream large".split()  # noqa: SIM905
NAMES = [f"{first}{second}" for first in WORDS for second in WORDS]


def filtered(*pieces):
    passed = []
    styles = StyleFilter(passed.append)
    for piece in pieces:
        styles.add(piece)
    return b"".join(passed).decode()


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("\x1b[1;31merror\x1b[0m: no\r\n", "error: no\n"),
        (" 10%\r 50%\r100%\n", "100%\n"),
        ("a long bar\r\x1b[2Kdone\n", "done\n"),
        ("a long bar\r\x1b[0m\x1b[Kdone\n", "done\n"),
        ("abcdef\rXY", "XYcdef"),
        ("wait |\b/\b-\bok", "wait ok"),
        ("a 1%\nb 1%\n\x1b[2Aa 9%\nb 9%\n", "a 9%\nb 9%\n"),
        ("one\ntwo\nthree\x1b[2K\x1b[1A\x1b[2K\x1b[Gfour\n", "one\nfour\n"),
        ("error\n\x1b[H\x1b[2J\x1b[3Jagain\n", "error\nagain\n"),
        ("\x1b]0;title\x07\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\\x1b[?25l\x1b(B", "link"),
    ],
)
def test_output_reads_as_on_a_screen(written, seen):
    assert render(filtered(written.encode())) == render(written) == seen


PIECES = "a", "bc", "\n", "\r", "\b", "\x1b[31m", "\x1b[2K", "\x1b[9999A", "\x1b[9999C", "\x1b]0;t\x1b\\", "\x1b[9;9H"


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.integers(0, 100))
def test_where_a_read_falls_makes_no_difference(text, cut):
    data = text.encode()
    assert render(filtered(data[:cut], data[cut:])) == render(text)
    assert not re.search("[\x1b\r\b]", render(text))


@pytest.mark.parametrize(
    ("routine", "odd"),
    [
        ("tests/test_{n}.py::test_{name} PASSED [{n:3}%]", "tests/test_1.py::test_x SKIPPED [  1%]"),
        ("test tests::{name} ... ok", "test tests::other ... ignored"),
        ("   Compiling {name} v1.{n}.0", "   Compiling other v1.0.0 (patched)"),
        ("=== RUN   Test{name}\n--- PASS: Test{name} (0.{n}s)", "    a_test.go:3: got 1, want 2"),
        ("✔ {name} is kept ({n}ms)", "✖ other is kept (1ms)"),
        ("Collecting {name}\n  Downloading {name}-1.{n}.whl ({n} kB)", "Building wheel for other"),
        ("10:00:{n} GET /items/{n} 200 {n}ms", "10:00:1 GET /items/1 503 1ms"),
        ("# Subtest: {name}\nok {n} - {name}\n  ---\n  duration_ms: 0.{n}\n  ...", "not ok 90 - other"),
        ("job {n} took {n}ms", "job 1 took forever"),
        ("Tests run: {n}, Failures: 0, Errors: 0 in {name}", "Tests run: 1, Failures: 1, Errors: 0 in other"),
        ("{name}: {n} passed, 0 failed", "other: 1 passed, 10 failed"),
        ('{{"at":{n},"level":"info","msg":"served {name}"}}', '{"at":1,"level":"warn","msg":"served other"}'),
        ("ERROR retry {n} failed", "ERROR disk 1 failed"),
    ],
)
def test_routine_lines_are_counted_and_the_odd_one_is_kept(routine, odd):
    lines = [routine.format(n=n, name=name) for n, name in enumerate(NAMES)]
    text = "\n".join([*lines[:90], odd, *lines[90:]])
    folded = fold(text).splitlines()
    assert odd in folded
    assert len(folded) < 16
    counts = [re.fullmatch(r"\[(\d+) similar lines at offset \d+]", line) for line in folded]
    assert sum(int(count[1]) if count else 1 for count in counts) == len(text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "".join(each.format(n=n, name=name) + "\n" for n, name in enumerate(NAMES))
        for each in (
            "def {name}(order):\n    base = order.total * {n}\n    return base",
            "#define {name} {n}",
            "export const {name} = {n}",
            "  {name}: {n}",
            '{{"id": {n}, "name": "{name}"}}',
            "src/{name}.py",
            "src/{name}.py:{n}: unused import",
        )
    ]
    + ["@@ -1,0 +1,196 @@\n" + "".join(f"+install {name} now\n" for name in NAMES)],
    ids=["python", "c", "typescript", "yaml", "json", "paths", "diagnostics", "diff"],
)
def test_source_text_diffs_and_lists_stay_whole(text):
    assert fold(text) == text


LOG = "for n in $(seq 2000); do echo case_$n PASSED; [ $n = 900 ] && echo 'expected 5, got 4'; done; true"


def test_a_folded_log_can_be_searched_and_read_from_a_fold(rig):
    agent, session = rig.open("full")
    (shown,) = rig.turn(agent, session, call("shell", command=LOG))
    assert "case_900 PASSED\nexpected 5, got 4\n" in shown
    assert len(shown) < 400
    name, offset = re.search(r'id="(\w+)"', shown)[1], int(re.search(r"offset (\d+)", shown)[1])
    assert rig.turn(agent, session, call("read_artifact", id=name, offset=offset))[-1].startswith("case_2 PASSED\n")
    found = rig.turn(agent, session, call("read_artifact", id=name, pattern=r"^case_[13] "))[-1]
    assert found == "0:case_1 PASSED\n28:case_3 PASSED"
    many = rig.turn(agent, session, call("read_artifact", id=name, pattern="PASSED"))[-1]
    last, offset = re.search(r"case_(\d+) PASSED\n\[Go on with offset=(\d+)", many).groups()
    more = rig.turn(agent, session, call("read_artifact", id=name, pattern="PASSED", offset=int(offset)))[-1]
    assert more.startswith(f"{offset}:case_{int(last) + 1} PASSED")


def test_a_file_that_a_command_prints_is_not_folded(rig):
    text = "".join(f"RUN install {name} --from the usual place\n" for name in NAMES)
    (rig.work / "Dockerfile").write_text(text)
    agent, session = rig.open("full")
    assert rig.turn(agent, session, call("shell", command="cd . && cat Dockerfile")) == [text]


def test_an_error_in_the_middle_survives_a_cut(rig):
    agent, session = rig.open("full")
    (shown,) = rig.turn(agent, session, call("shell", command="seq 9000; echo 'fatal: no disk'; seq 9000"))
    assert "Cut from" in shown
    assert "fatal: no disk" in shown


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("between", [r"\033[31m\033[K", r"X\b", r"\033[1C\033[1D"])
def test_a_secret_with_a_code_inside_it_is_redacted(rig, between, background):
    (rig.work / ".env").write_text("SHOP_TOKEN=tok-4f9a81c2-77d0e5b3\n")
    agent, session = rig.open("full")
    command = f"printf 'is tok-4f9a{between}81c2-77d0e5b3.\\n'"
    (shown,) = rig.turn(agent, session, call("shell", command=command, wait_for="is" if background else ""))
    assert shown.startswith("is [redacted].")


def test_the_model_gets_what_a_cancelled_command_had_printed(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    running = rig.begin(agent, session, call("shell", command=f"printf 'no\\rgot {KEY}\\n'; {sleeper.command}"))
    sleeper.wait()
    agent.notify("session/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    assert rig.turn(agent, session)[0].startswith("got [redacted]\n[The call was cancelled")
