import os
import resource
import threading
from unittest import mock

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.errors import WorkspaceError
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.workspace import files as reading
from acp_runtime.workspace import locking
from acp_runtime.workspace.files import update_file
from acp_runtime.workspace.local import LocalWorkspace


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "a"


@given(
    st.text("aé😀\u0a0a\n\r", min_size=1), st.integers(1, 8), st.sampled_from(["utf-8", "utf-16"]), st.integers(2, 9)
)
def test_a_read_starts_at_its_line_wherever_the_chunks_end(scratch, text, line, encoding, chunk_bytes):
    scratch.write_bytes(text.encode(encoding))
    count = len(text.removesuffix("\n").split("\n"))
    with mock.patch.object(reading, "CHUNK_BYTES", chunk_bytes):
        if line <= count:
            assert reading.read_from_line(str(scratch), line, 10_000, lambda: None) == text.split("\n", line - 1)[-1]
        else:
            with pytest.raises(WorkspaceError, match=rf"ends at line {count}\."):
                reading.read_from_line(str(scratch), line, 10_000, lambda: None)


BYTES = st.binary().map(lambda data: data.replace(b"\0", b""))


@given(BYTES, BYTES)
def test_any_bytes_around_a_change_survive(scratch, before, after):
    scratch.write_bytes(b" " + before + b"<old>" + after)
    update_file(str(scratch), lambda text: (text.replace("<old>", "<é>"), None), False)
    assert scratch.read_bytes() == b" " + before + "<é>".encode() + after


def test_a_write_by_another_program_is_not_lost(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(WorkspaceError, match="Another program"):
        update_file(str(path), lambda _: ("ours", path.write_text("theirs")), False)
    assert (path.read_text(), os.listdir(tmp_path)) == ("theirs", ["a"])


def test_a_file_that_another_process_creates_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(WorkspaceError, match="Another program"):
        update_file(str(path), lambda _: ("ours", path.write_text("theirs")), False)
    assert (path.read_text(), os.listdir(tmp_path)) == ("theirs", ["a"])


@pytest.mark.anyio
async def test_the_wait_for_a_locked_folder_can_be_cancelled_and_has_an_end(tmp_path, monkeypatch):
    path = str(tmp_path / "a")
    async with locking.FolderLock(path), anyio.create_task_group() as tasks:
        workspace = LocalWorkspace(str(tmp_path), {}, [], tasks, Bounds)
        with anyio.move_on_after(0.01) as waiting:
            await workspace.update(path, lambda _: ("new", None))
        monkeypatch.setattr(locking, "LOCK_TIMEOUT_S", 0.01)
        with pytest.raises(WorkspaceError, match="kept its folder locked"):
            await workspace.update(path, lambda _: ("new", None))
    assert (waiting.cancelled_caught, os.listdir(tmp_path)) == (True, [])


@pytest.mark.parametrize("names", [["a"], ["a", "twin"]])
def test_a_write_that_runs_out_of_room_damages_nothing(tmp_path, names):
    path = tmp_path / "a"
    path.write_text("old")
    for name in names[1:]:
        (tmp_path / name).hardlink_to(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            update_file(str(path), lambda _: ("x" * 1000, None), False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_text(), sorted(os.listdir(tmp_path))) == ("old", names)


@pytest.mark.anyio
async def test_a_cancelled_update_finishes_and_reports_before_another_session_has_its_turn(tmp_path):
    path, begun, proceed, reports = str(tmp_path / "a"), threading.Event(), threading.Event(), []
    scope = anyio.CancelScope()

    def slowly(_):
        begun.set()
        proceed.wait(10)
        return "first", "written"

    async def first():
        with scope:
            reports.append(await one.update(path, slowly))

    async with anyio.create_task_group() as tasks:
        one, other = (LocalWorkspace(str(tmp_path), {}, [], tasks, Bounds) for _ in range(2))
        tasks.start_soon(first)
        await anyio.to_thread.run_sync(begun.wait, 10)
        scope.cancel()
        tasks.start_soon(other.update, path, lambda text: (f"{text} second", None))
        await anyio.wait_all_tasks_blocked()
        proceed.set()
    assert ((tmp_path / "a").read_text(), reports) == ("first second", ["written"])
