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
