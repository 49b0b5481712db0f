import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.diff import apply, delta
from acp_runtime.ports.workspace import FileChange

pytestmark = pytest.mark.anyio

texts = st.lists(st.sampled_from(["a", "b", "\n", "\r\n", "a\n", "é", "\udc80", "\ud800"])).map("".join)


async def logged(bench, tool, **arguments):
    """A call's changes, as they come back from a log."""
    changes = (await bench.call(tool, **arguments)).changes
    return msgspec.json.decode(msgspec.json.encode(changes), type=list[FileChange])


@given(texts, texts)
def test_a_delta_restores_its_text(base, text):
    assert apply(base, delta(base, text)) == text


async def test_a_change_holds_only_the_whole_lines_that_went(bench):
    bench.file("a", b"first\nx = old\xff\nbetween\ny = old + 1\nlast")
    (change,) = await logged(bench, "edit_file", path="a", old_text="old", new_text="new", replace_all=True)
    assert change.removed_text == "x = old\ufffd\ny = old + 1\n"
