import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.diff import apply, delta
from acp_runtime.base.errors import Failure
from acp_runtime.core.undo import undo
from acp_runtime.ports.workspace import FileChange

pytestmark = pytest.mark.anyio

texts = st.lists(st.sampled_from(["a", "b", "\n", "\r\n", "a\n", "é", "\udc80", "\ud800"])).map("".join)


async def logged(bench, tool, **arguments):
    """A call's changes, as they come back from a log."""
    changes = (await bench.call(tool, **arguments)).changes
    return msgspec.json.decode(msgspec.json.encode(changes), type=list[FileChange])


def tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@given(texts, texts)
def test_a_delta_restores_its_text(base, text):
    assert apply(base, delta(base, text)) == text


async def test_a_change_holds_only_the_whole_lines_that_went(bench):
    bench.file("a", b"first\nx = old\xff\nbetween\ny = old + 1\nlast")
    (change,) = await logged(bench, "edit_file", path="a", old_text="old", new_text="new", replace_all=True)
    assert change.removed_text == "x = old\ufffd\ny = old + 1\n"


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfone \r\ntwo\n\xff\xfe", "one\r\ntwo".encode("utf-16"), b"one"])
async def test_undoing_restores_every_byte_even_after_a_crash_half_way(bench, data):
    bench.file("old/a", data)
    before = tree(bench.root)
    changes = await logged(bench, "edit_file", path="old/a", old_text="one", new_text="1\n2")
    changes += await logged(bench, "write_file", path="old/a", content="other\n")
    changes += await logged(bench, "write_file", path="old/new/deep/b", content="")
    changes += await logged(bench, "write_file", path="old/new/c", content="c")
    await undo(bench.workspace, changes[:3])
    paths = await undo(bench.workspace, changes)
    assert paths == [str(bench.root / "old" / name) for name in ("a", "new/deep/b", "new/c")]
    assert tree(bench.root) == before


@pytest.mark.parametrize("meddling", ["echo more >>b", "rm b", "printf '\\0' >b", "mv b c; ln -s c b", None])
async def test_one_file_that_cannot_be_restored_stops_it_all(bench, meddling):
    bench.file("b", b"old\n")
    (first,) = await logged(bench, "write_file", path="a", content="a")
    (second,) = await logged(bench, "write_file", path="b", content="new\n")
    if meddling:
        await bench.call("shell", command=meddling)
    before = tree(bench.root)
    with pytest.raises(Failure, match="/b cannot be restored") as refusal:
        await undo(bench.workspace, [first, second if meddling else second.without_text()])
    assert (refusal.value.reason, tree(bench.root)) == ("undo_conflict", before)


async def test_a_change_by_others_between_two_edits_is_not_lost(bench):
    changes = await logged(bench, "write_file", path="a", content="ours\n")
    bench.file("a", b"ours\ntheirs\n")
    changes += await logged(bench, "edit_file", path="a", old_text="ours", new_text="mine")
    with pytest.raises(Failure, match="changed since"):
        await undo(bench.workspace, changes)
