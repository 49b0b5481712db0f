import os

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.tools import Diff
from acp_runtime.base.diff import MAX_DIFF_CHARS, diff_of
from acp_runtime.base.errors import Failure
from acp_runtime.tools.replace import replace, rewrite

pytestmark = pytest.mark.anyio

LINES = st.lists(st.tuples(st.text("ab é", max_size=3), st.sampled_from(["\n", "\r\n"])).map("".join)).map("".join)


def utf16(text):
    return f"\ufeff{text}".encode("utf-16-be", "surrogatepass")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfone\r\ntwo\r\nend", "one\ntwo", "uno\ndos", b"\xef\xbb\xbfuno\r\ndos\r\nend"),
        (b"caf\xe9 one \xff", "one", "uno", b"caf\xe9 uno \xff"),
        (utf16("\ud800 one\r\n"), "one", "é\nb", utf16("\ud800 é\r\nb\r\n")),
        (b"a\nb\r\nc\n", "b", "b\nB", b"a\nb\r\nB\r\nc\n"),
        (b"a\nb\r\nc\n", "a\nb\nc", "A\nB\nC", b"A\nB\r\nC\n"),
        (b"a\nb\r\nc\n", "a\nb\nc", "new\na\nb\nc", b"new\na\nb\r\nc\n"),
        (b"a\r\nb", "\nb", "\nc\nd", b"a\r\nc\r\nd"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a.*b", ".*", r"\1\g<0>", rb"a\1\g<0>b"),
    ],
)
async def test_an_edit_changes_only_what_it_names(bench, before, old, new, after):
    path = bench.file("a", before)
    await bench.call("edit_file", path="a", old_text=old, new_text=new)
    assert path.read_bytes() == after


@given(LINES, LINES, LINES)
def test_lines_that_an_edit_repeats_keep_their_ends(before, middle, after):
    as_seen = middle.replace("\r\n", "\n")
    edited = replace(f"{before}<{middle}>{after}", f"<{as_seen}>", f"<{as_seen}]", every=False)
    assert edited == (f"{before}<{middle}]{after}", 1, ())


@given(st.sampled_from(["", "\ufeff"]), LINES)
def test_writing_back_what_was_read_changes_nothing(mark, text):
    assert rewrite(mark + text, text.replace("\r\n", "\n")) == mark + text


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("x = 1", "at lines 1, 3"),
        ("aa", "more than once"),
        ("y = 1", "nearest passage is:\n1\tx = 1"),
        ("heron", "Nothing in the file is like it"),
        ("\ufffd", "edit around them"),
        ("new", "changes nothing"),
    ],
)
async def test_an_edit_that_cannot_apply_helps_and_changes_nothing(bench, old, message):
    path = bench.file("a", content := b"x = 1\n\taaa\nx = 1\xff new\n")
    with pytest.raises(Failure, match=message):
        await bench.call("edit_file", path="a", old_text=old, new_text="new")
    assert path.read_bytes() == content


async def test_replace_all_counts(bench):
    bench.file("a", b"x y x")
    result = await bench.call("edit_file", path="a", old_text="x", new_text="z", replace_all=True)
    assert (result.text, result.diffs) == ("Edited a in 2 places.", (Diff(str(bench.root / "a"), "x y x", "z y z"),))


async def test_mode_owner_and_symbolic_links_stay(bench):
    path = bench.file("a", b"old")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(0o751)
    os.utime(path, (0, 0))
    before = path.stat()
    (bench.root / "link").symlink_to("a")
    await bench.call("edit_file", path="link", old_text="old", new_text="new")
    after = path.stat()
    assert path.read_bytes() == b"new"
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_mtime > before.st_mtime
    assert sorted(os.listdir(bench.root)) == ["a", "link"]


async def test_an_edit_leaves_other_hard_links_alone(bench):
    (bench.root / "twin").hardlink_to(path := bench.file("a", b"old"))
    await bench.call("edit_file", path="a", old_text="old", new_text="new")
    assert (path.read_bytes(), (bench.root / "twin").read_bytes()) == (b"new", b"old")


async def test_a_reader_never_sees_a_mixture(bench):
    with bench.file("a", b"old").open("rb") as reader:
        await bench.call("write_file", path="a", content="new")
        assert reader.read() == b"old"


async def test_a_read_only_file_is_refused_before_the_user_is_asked(bench):
    bench.file("a", b"old").chmod(0o444)
    action = bench.prepare("write_file", path="a", content="new")
    for step in (action.preview, action.run):
        with pytest.raises(Failure, match="read-only"):
            await step()


async def test_a_new_file_and_its_folders_appear_only_when_it_runs(bench):
    action = bench.prepare("write_file", path="new/a", content="a\r\nb\n")
    assert await action.preview() == (Diff(str(bench.root / "new/a"), None, "a\r\nb\n"),)
    assert not os.listdir(bench.root)
    await action.run()
    assert (bench.root / "new/a").read_bytes() == b"a\r\nb\n"
    assert (bench.root / "new/a").stat().st_mode == bench.file("plain").stat().st_mode


async def test_write_keeps_encoding_mark_and_line_ends(bench):
    path = bench.file("a", utf16("old\r\n"))
    await bench.call("write_file", path="a", content="a\nb\n")
    assert path.read_bytes() == utf16("a\r\nb\r\n")


@pytest.mark.parametrize("existed", [True, False])
async def test_write_refuses_a_file_that_changed_since_its_preview(bench, existed):
    if existed:
        bench.file("a", b"old")
    action = bench.prepare("write_file", path="a", content="new")
    await action.preview()
    path = bench.file("a", b"the user's")
    with pytest.raises(Failure, match="changed while"):
        await action.run()
    assert path.read_bytes() == b"the user's"


async def test_an_edit_applies_to_the_fresh_content(bench):
    bench.file("a", b"old")
    action = bench.prepare("edit_file", path="a", old_text="old", new_text="new")
    await action.preview()
    path = bench.file("a", b"old, and the user's")
    await action.run()
    assert path.read_bytes() == b"new, and the user's"


async def test_edits_through_different_names_lose_nothing(bench):
    path = bench.file("a", "".join(f"<{number}>" for number in range(20)).encode())
    (bench.root / "link").symlink_to("a")
    async with anyio.create_task_group() as tasks:
        for number in range(20):
            edit = bench.prepare("edit_file", path=("a", "link")[number % 2], old_text=f"<{number}>", new_text=".")
            tasks.start_soon(edit.run)
    assert path.read_bytes() == b"." * 20


def test_a_large_diff_is_the_changed_lines_in_context():
    old = "".join(f"line {number}\n" for number in range(50_000))
    diff = diff_of("a", old, old.replace("line 30000\n", "line changed\n"))
    assert diff.old_text == "".join(f"line {number}\n" for number in range(29_997, 30_004))
    assert diff.first_line == 29_998
    wide = ("x" * 900 + "\n") * 200
    assert diff_of("a", old, f"first\n{old}last\n").first_line is diff_of("a", wide, f"y{wide}").first_line is None
    assert diff.new_text == diff.old_text.replace("30000", "changed")


def test_a_large_change_is_cut_and_says_so():
    diff = diff_of("a", "a" * 1_000_000, "b" * 1_000_000)
    assert diff.new_text == "b" * MAX_DIFF_CHARS + "\n[The rest is too large to show.]\n"
