"""The linear algorithms behind edits, against plain ones."""

import re

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.tools import Diff
from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.globs import Glob
from acp_runtime.base.hunks import hunks
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.replace import replace

TEXT = st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), min_size=1, max_size=12).map("".join)
ROWS = "0,0\n" * 750_000 + "end\n"


@given(TEXT, TEXT, st.lists(st.booleans()))
def test_a_line_feed_matches_either_line_end(filler, old, copies):
    text = old + "".join(old if is_copy else filler for is_copy in copies)
    pattern = r"(?:\r\n|(?<!\r)\n)".join(re.split(r"\r?\n", old))
    assert replace(text, old, "X", every=True)[:2] == re.subn(pattern, "X", text)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_in_repetitive_data_finds_its_place(end):
    edited = replace(ROWS.replace("\n", end), "0,0\n" * 10_000 + "end", "new\nend", every=False)
    assert edited == (("0,0\n" * 740_000 + "new\nend\n").replace("\n", end), 1, ())


def test_a_near_miss_in_repetitive_data_finds_its_place():
    edited = replace(ROWS, "0,0 \n" * 10_000 + "end", "new", every=False)
    assert edited == ("0,0\n" * 740_000 + "new\n", 1, (740_001,))


def test_a_near_miss_that_fits_everywhere_is_refused():
    with pytest.raises(ToolError, match="nearly at lines 1, 2, 3"):
        replace(ROWS, "0,0 \n" * 10_000, "new", every=False)


def test_an_edit_cannot_multiply_a_file_without_bound():
    with pytest.raises(ToolError, match="larger than 64 MB"):
        replace(ROWS, "0,0", "x" * 100, every=True)


@pytest.mark.parametrize(("step", "count"), [(2, 1), (10_000, 3)])
def test_the_hunks_of_long_texts_lead_from_one_to_the_other(step, count):
    old = [f"{number}\n" for number in range(30_000)]
    new = ["changed\n" if number % step == 1 else line for number, line in enumerate(old)]
    found = list(hunks(Diff("a", "".join(old), "".join(new), 1)))
    for hunk in found:
        start, length = map(int, re.findall(r"\d+", hunk.header)[:2])
        old[start - 1 : start - 1 + length] = [line[1:] for line in hunk.lines if line[0] != "-"]
    assert (old, len(found)) == (new, count)


@pytest.mark.parametrize("pattern", ["{a,b}" * 8 + "{a}" * 1300, "[" * 300], ids=["braces", "name"])
def test_a_glob_that_is_slow_to_compile_is_refused(pattern):
    with pytest.raises(WorkspaceError, match="simpler"):
        Glob(pattern)


@pytest.mark.anyio
async def test_a_loop_in_a_thread_stops_at_a_cancel():
    def work():
        anyio.from_thread.run_sync(scope.cancel)
        for _ in until_cancelled(range(100_000)):
            pass
        pytest.fail("the loop ran to its end")

    with anyio.CancelScope() as scope:
        await anyio.to_thread.run_sync(work)
    assert scope.cancelled_caught
