import os

import anyio
import pytest

from acp_runtime import system
from acp_runtime.system.processes import Child, Pipe
from support.descriptors import open_descriptors

pytestmark = pytest.mark.anyio


async def test_closing_an_awaited_pipe_does_not_deafen_the_next_one():
    old_reader, old_writer = system.pipe_from_child()
    old = Pipe(old_reader)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(old.wait)
        await anyio.wait_all_tasks_blocked()
        old.close()
        reader, writer = system.pipe_from_child()  # takes the lowest free number
        os.write(writer, b"heard")
        os.close(writer)
        with anyio.fail_after(5):
            assert await Pipe(reader).receive_all() == b"heard"
    os.close(old_writer)


async def test_the_exit_is_seen_while_a_descendant_holds_the_pipes():
    child = Child(["/bin/sh", "-c", "sleep 300 & exit 3"], None, None)
    with anyio.fail_after(5):
        assert (await child.wait(), child.is_running()) == (3, True)
    await child.aclose()
    assert (await child.wait(), child.exit_status()) == (3, 3)


async def test_the_child_itself_gets_time_to_clean_up(monkeypatch):
    monkeypatch.setattr("acp_runtime.system.processes.GRACE_S", 10)
    script = "trap 'i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done; exit 7' TERM; echo; while :; do :; done"
    child = Child(["/bin/sh", "-c", script], None, None)
    await child.stdout.receive()
    await child.terminate()
    assert child.exit_status() == 7


async def test_a_child_that_cannot_start_leaves_no_descriptor():
    await Child(["/bin/sh", "-c", ":"], None, None).aclose()  # the watchdog keeps one for good
    before = open_descriptors()
    with pytest.raises(FileNotFoundError):
        Child(["/no/such/program"], None, None)
    assert open_descriptors() <= before
