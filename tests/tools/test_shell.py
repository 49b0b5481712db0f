import sys
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.output import HeadAndTail
from support.descriptors import open_descriptors

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")]


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None


def is_running(pid):
    return state_of(pid) not in (None, "Z")


async def test_a_command_gets_bash_its_folder_only_our_environment_and_no_input(bench, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    text = await bench.text("shell", command='cat; [[ -z $SOME_API_KEY ]] && pwd; echo "$HOME" >&2')
    assert text == f"{bench.root}\n{bench.root.parent}\n" == "".join(bench.shown)


@pytest.mark.parametrize(
    ("command", "code"), [("exit 3", 3), ("kill -9 $$", 137), ("kill 0", 143), ("kill -9 0", 137), ("exec false", 1)]
)
async def test_a_failure_states_its_code(bench, command, code):
    result = await bench.call("shell", command=f"printf out; {command}")
    assert (result.outcome, result.text) == ("failure", f"out\n[Exit code {code}.]")


async def test_output_is_shown_while_the_command_runs(bench):
    command = r"printf 'caf\303'; until [ -e go ]; do sleep 0.01; done; printf '\251'"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bench.prepare("shell", command=command).run)
        await bench.until(lambda: bench.shown)
        bench.file("go")
    assert bench.shown == ["caf", "é"]


async def test_a_flood_keeps_its_ends_and_is_thinned_for_the_user(bench):
    text = await bench.text("shell", command="echo first; yes | head -c 20000000; echo last")
    shown = "".join(bench.shown)
    assert (text[:6], text[-5:], shown[-5:]) == ("first\n", "last\n", "last\n")
    assert "Cut from 20000011 bytes" in text
    assert "bytes skipped" in shown
    assert len(shown) < 2_000_000


@given(st.lists(st.binary(max_size=40) | st.text("aé😀", max_size=20).map(str.encode)))
def test_kept_output_is_whole_or_else_its_two_ends(pieces):
    kept = HeadAndTail(60)
    for piece in pieces:
        kept.add(piece)
    whole = b"".join(pieces).decode(errors="replace")
    if len(whole.encode()) <= 60:
        assert kept.text() == whole
    else:
        start, _, rest = kept.text().partition("\n[Cut from")
        end = rest.partition("]\n")[2]
        assert whole.startswith(start)
        assert whole.endswith(end)
        assert 54 <= len((start + end).encode()) <= 60


@pytest.mark.usefixtures("time_to_clean_up")
async def test_a_timeout_keeps_the_output_and_lets_the_command_clean_up(bench, monkeypatch):
    start, heard = bench.workspace.start, []

    async def start_and_hear(launch, on_output):
        """The time limit runs from when this returns."""
        command = await start(launch, lambda data: (heard.append(data), on_output(data)))
        await bench.until(lambda: heard)
        return command

    monkeypatch.setattr(bench.workspace, "start", start_and_hear)
    result = await bench.call("shell", command="trap 'echo >cleaned' EXIT; echo early; sleep 300", timeout_s=0.05)
    assert result.outcome == "timeout"
    assert result.text.startswith("early\n")
    assert (bench.root / "cleaned").exists()


@pytest.mark.parametrize("setting", ["", "trap '' TERM;", "set -m;"])
async def test_cancelling_ends_all_that_the_command_started(bench, setting):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bench.prepare("shell", command=f"{setting} sleep 300 & echo $$ $!; wait").run)
        await bench.until(lambda: bench.shown)
        tasks.cancel_scope.cancel()
    await bench.until(lambda: not any(map(is_running, bench.shown[0].split())))


@pytest.mark.parametrize("redirection", ["", ">/dev/null 2>&1"])
async def test_a_background_child_goes_on_until_the_workspace_closes(bench, redirection):
    child = "until [ -e go ]; do sleep 0.01; done; head -c 300000 /dev/zero && touch done; exec sleep 300"
    pid, leader = (await bench.text("shell", command=f"({child}) {redirection} & echo $! $PPID")).split()
    await bench.call("shell", command="touch go")
    await bench.until((bench.root / "done").exists)
    assert is_running(pid)
    assert state_of(leader) is not None  # unreaped, so its id cannot be reused
    await bench.workspace.aclose()
    await bench.until(lambda: not is_running(pid))
    assert not state_of(leader)


async def test_finished_commands_leave_no_process_or_descriptor(bench):
    before = open_descriptors()
    leaders = []

    async def run():
        leaders.append(int(await bench.text("shell", command="echo $PPID")))

    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(run)
    await bench.until(lambda: not any(map(state_of, leaders)))
    assert open_descriptors() <= before


async def test_git_waits_for_no_editor_but_uses_one_that_the_command_names(bench):
    bench.env |= {"GIT_EDITOR": "sleep 300;", "GIT_CONFIG_COUNT": "1"}
    bench.env |= {"GIT_CONFIG_KEY_0": "user.email", "GIT_CONFIG_VALUE_0": "a@example.com"}
    script = """
        set -e; git init -q; git config user.name A
        git config core.editor 'sleep 300;'; git config sequence.editor 'sleep 300;'
        for n in 1 2 3; do touch $n; git add $n; git commit -qm $n; done
        git commit -q --amend
        git rebase -qi HEAD~2
        git -c sequence.editor='sed -i 2d' rebase -qi HEAD~2
        GIT_EDITOR='sed -i 1s/pick/drop/' git rebase -qi HEAD~1
        git log --format='%s %ae'
    """
    assert await bench.text("shell", command=script, timeout_s=20) == "1 a@example.com\n"


@pytest.mark.parametrize(("ci", "answer"), [("", "terminal prompts disabled"), ("true", "password=token")])
async def test_git_opens_no_dialog_for_a_password_but_ci_keeps_its_script(bench, ci, answer):
    script = bench.file("askpass", b"#!/bin/sh\necho token\n")
    script.chmod(0o755)
    bench.env |= {"GIT_ASKPASS": str(script), "CI": ci}
    assert answer in await bench.text("shell", command="echo url=https://example.invalid | git credential fill")
