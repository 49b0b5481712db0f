import re
import sys

import anyio
import pytest

from acp_protocol.values.progress import JobFinished, JobOutput, JobStarted
from acp_runtime.base.errors import Failure
from acp_runtime.core import jobs

pytestmark = pytest.mark.anyio

GATE = "until [ -e go ]; do sleep 0.01; done"


async def start(bench, command):
    text = await bench.text("shell", command=command, background=True)
    started = [event for event in bench.events if isinstance(event, JobStarted)][-1]
    assert started.job in text
    return started.job


async def test_each_look_gives_the_new_output_and_an_end_that_was_seen_needs_no_note(bench):
    job = await start(bench, rf"printf 'caf\303'; {GATE}; printf '\251 %s' " + '"$ADDED"; exit 3')
    await bench.until(lambda: len(bench.events) > 1)
    first = await bench.call("job", id=job)
    assert (first.text, first.polling) == ("caf\n[Still running.]", True)
    bench.file("go")
    last = await bench.call("job", id=job, wait_s=10)
    assert (last.text, last.exit_code, last.polling) == ("é by the session\n[Exit code 3.]", 3, False)
    assert "".join(event.text for event in bench.events if isinstance(event, JobOutput)) == "café by the session"
    assert (bench.events[-1], bench.notes) == (JobFinished(job, 3), [])


async def test_an_unseen_end_is_noted_and_a_flood_is_bounded(bench):
    job = await start(bench, "yes | head -c 20000000; echo last")
    await bench.until(lambda: bench.notes)
    assert job in bench.notes[0]
    assert (await bench.text("job", id=job)).endswith("last\n[Exit code 0.]")
    assert sum(len(event.text) for event in bench.events if isinstance(event, JobOutput)) < 2_000_000


@pytest.mark.parametrize("by", ["model", "user", "session"])
@pytest.mark.usefixtures("time_to_clean_up")
async def test_stopping_ends_the_command(bench, by):
    job = await start(bench, "trap 'touch ended' EXIT; echo ready; sleep 300")
    await bench.until(lambda: len(bench.events) > 1)
    if by == "model":
        assert (await bench.text("job", id=job, stop=True)).endswith("[Stopped.]")
    elif by == "user":
        assert bench.jobs.cancel(job)
    else:
        await bench.jobs.aclose()
    await bench.until(lambda: bench.events[-1] == JobFinished(job, None))
    await anyio.wait_all_tasks_blocked()
    assert (bench.root / "ended").exists()
    assert (len(bench.notes), bench.jobs.cancel(job)) == (by == "user", False)


async def test_jobs_are_bounded_in_number(bench, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 2)
    monkeypatch.setattr(jobs, "MAX_KEPT", 2)
    first, second = await start(bench, GATE), await start(bench, GATE)
    with pytest.raises(Failure, match="Stop one first"):
        await start(bench, GATE)
    await bench.call("job", id=second, stop=True)
    await start(bench, GATE)
    with pytest.raises(Failure, match=f"no job '{second}'.*{first}"):
        await bench.call("job", id=second)


@pytest.mark.usefixtures("time_to_clean_up")
async def test_stopping_ends_what_a_finished_job_left_running(bench):
    job = await start(bench, "(trap 'touch ended' EXIT; touch ready; sleep 300) &")
    await bench.until(lambda: bench.notes and (bench.root / "ready").exists())
    await bench.text("job", id=job, stop=True)
    assert (bench.root / "ended").exists()


async def test_python_shows_what_it_prints_while_it_runs(bench):
    job = await start(bench, f"{sys.executable} -c 'import time; print(8000); time.sleep(300)'")
    await bench.until(lambda: len(bench.events) > 1)
    assert (await bench.text("job", id=job, stop=True)).split() == ["8000", "[Stopped.]"]


async def test_output_waits_for_a_client_that_does_not_read_and_the_job_still_ends(bench):
    bench.jobs = jobs.Jobs(bench.tasks, bench.events.append, anyio.sleep_forever, bench.note)
    job = await start(bench, f"echo first; {GATE}; for n in 1 2 3 4 5; do echo $n; sleep 0.05; done")
    await bench.until(lambda: len(bench.events) > 1)
    bench.file("go")
    await bench.until(lambda: bench.notes)
    assert bench.events[1:] == [JobOutput(job, "first\n"), JobOutput(job, "1\n2\n3\n4\n5\n"), JobFinished(job, 0)]


async def start_terminal(bench, command, **arguments):
    text = await bench.text("shell", command=command, terminal=True, **arguments)
    return re.search(r"job_\w+", text)[0], text


async def test_the_note_of_an_end_quotes_the_last_lines(bench):
    await start(bench, r"seq 5000; printf '10%%\rfailed\n'; exit 1")
    await bench.until(lambda: bench.notes)
    assert bench.notes[0].endswith("\n> 5000\n> failed")
    assert len(bench.notes[0]) < 4000


async def test_a_debugger_is_driven_through_its_terminal(bench):
    bench.file("a.py", b"x = 6\nbreakpoint()\nprint('bye')\n")
    job, first = await start_terminal(bench, f"{sys.executable} a.py", wait_for=r"\(Pdb\)")
    assert "a.py(2)" in first
    assert (await bench.text("job", id=job, input="p x * 7\n", wait_for=r"\(Pdb\)")).startswith("42\n(Pdb)")
    assert await bench.text("job", id=job, input="c\n", wait_for="never") == "bye\n[Exit code 0.]"
    assert bench.notes == []


@pytest.mark.parametrize("mode", ["full", "auto"])
async def test_a_job_has_a_controlling_terminal_and_takes_ctrl_c(bench, mode):
    bench.mode = mode
    if mode == "auto" and not bench.workspace.has_sandbox():
        pytest.skip("there is no sandbox")
    command = "trap 'echo caught' INT; read -p 'Name? ' name </dev/tty; echo hi $name; while :; do sleep 0.05; done"
    job, first = await start_terminal(bench, command)
    assert first.startswith("Name? \n")
    assert await bench.text("job", id=job, input="Ann\n") == "hi Ann\n[Still running.]"
    assert (await bench.text("job", id=job, input="\x03", wait_for="caught")).endswith("caught\n[Still running.]")
    assert "No match" in await bench.text("job", id=job, wait_for="never", wait_s=0.2)


async def test_all_that_a_terminal_held_at_the_exit_is_read(bench):
    text = await bench.text("shell", command="seq 8000", terminal=True, wait_for="never")
    assert text.split("\n") == [*map(str, range(1, 8001)), "[Exit code 0.]"]


async def test_a_server_is_awaited_until_it_is_ready(bench):
    command = r"echo starting; sleep 0.4; printf 'on port \033[1m80\033[0m\n'; sleep 300"
    assert (await bench.text("shell", command=command, wait_for=r"port \d+")).startswith("starting\non port 80\n")


@pytest.mark.parametrize(
    ("terminal", "arguments", "error"),
    [
        (False, {"input": "y\n"}, "terminal=true"),
        (True, {"input": "y" * 1001}, "1000 bytes"),
        (False, {"wait_for": "("}, "not a regular expression"),
        (False, {"wait_for": "((a{999}){999}){999}"}, "too large"),
    ],
)
async def test_what_cannot_work_is_refused(bench, terminal, arguments, error):
    text = await bench.text("shell", command="echo up; sleep 300", terminal=terminal, wait_for="up")
    with pytest.raises(Failure, match=error):
        await bench.call("job", id=re.search(r"job_\w+", text)[0], **arguments)
