import os
import re

import pytest

from acp_runtime.base.errors import Failure
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.rules import Rules

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
async def test_lines_are_numbered_without_mark_or_carriage_returns(bench, encoding):
    bench.file("a", "\ufeffoné\r\n\r\nthree\fmore".encode(encoding))
    assert await bench.text("read_file", path="a") == "1\toné\n2\t\n3\tthree\fmore"


async def test_a_window_says_how_to_go_on(bench):
    bench.file("a", b"a\nb\nc\n")
    assert (
        await bench.text("read_file", path="a", offset=2, limit=1)
        == "2\tb\n[The file has 3 lines. Continue with offset=3.]"
    )
    assert await bench.text("read_file", path="a", offset=2, limit=2) == "2\tb\n3\tc"


async def test_following_the_notes_reads_a_large_file_exactly_once(bench):
    lines = [f"{'é' * (number % 90)}{number}" for number in range(5000)]
    bench.file("a", "\r\n".join(lines).encode())
    seen, offset = [], 1
    while offset:
        body, _, note = (await bench.text("read_file", path="a", offset=offset)).partition("\n[The file has 5000 lines")
        seen += [line.split("\t")[1] for line in body.split("\n")]
        offset = note and int(re.search(r"\d+", note)[0])
    assert seen == lines


@pytest.mark.parametrize("unit", [b"x", b"\xff", "😀".encode()])
async def test_a_huge_line_is_cut_and_can_be_passed(bench, unit):
    bench.file("a", unit * 1_000_000 + b"\nnext\n")
    assert "[Line 1 is cut here" in await bench.text("read_file", path="a")
    assert await bench.text("read_file", path="a", offset=2) == "2\tnext"


async def test_a_long_line_is_cut_unless_it_is_read_alone(bench):
    bench.file("a", b"x" * 10_000 + b"\nnext\n")
    cut = "[Line 1 is cut here. For more, read it with limit=1.]"
    assert await bench.text("read_file", path="a") == f"1\t{'x' * 2000} {cut}\n2\tnext"
    assert (await bench.text("read_file", path="a", limit=1)).startswith(f"1\t{'x' * 10_000}\n")


async def test_a_folder_is_listed_without_what_is_off_limits(bench):
    bench.bounds = Bounds(rules=Rules.parse([], ["read: *.pem"], "/"))
    for name in "b.py", "a/c.py", "key.pem", "store/log":
        bench.file(name)
    assert await bench.text("read_file", path=".") == "a/\nb.py"
    assert await bench.text("read_file", path=".", limit=1) == "a/\n[The folder has 2 entries. Continue with offset=2.]"


@pytest.mark.parametrize(
    ("asked", "suggested"),
    [
        ("Screenshot 9.41 AM.png", "Screenshot 9.41\u202fAM.png (it holds U+202F)"),
        ("src/Utils.py", "src/util.py"),
        ("util.py", "src/util.py"),
        ("test/helpers.py", "tests/"),
    ],
)
async def test_a_missing_file_gets_the_near_names(bench, asked, suggested):
    for name in "Screenshot 9.41\u202fAM.png", "src/util.py", "src/main.py", "tests/a.py":
        bench.file(name)
    with pytest.raises(Failure) as caught:
        await bench.call("read_file", path=asked)
    assert caught.value.message.endswith(f"does not exist. Near names: {suggested}")


@pytest.mark.parametrize(
    ("tool", "arguments"), [("edit_file", {"old_text": "a", "new_text": "b"}), ("grep", {"pattern": "a"})]
)
async def test_other_tools_give_the_near_names_too(bench, tool, arguments):
    bench.file("util.py")
    with pytest.raises(Failure, match=r"Near names: util\.py"):
        await bench.call(tool, path="utils.py", **arguments)


async def test_an_empty_file_says_so(bench):
    bench.file("a")
    assert await bench.text("read_file", path="a") == "[The file is empty.]"


async def test_access_names_the_resolved_path(bench):
    (bench.root / "link").symlink_to(bench.root.parent)
    for path in ("link/secret", "../secret", "~/secret"):
        assert bench.prepare("read_file", path=path).access.target == str(bench.root.parent / "secret")


async def test_a_name_that_is_not_utf8_can_be_reported(bench):
    (bench.root / "link").symlink_to(bench.file(os.fsdecode(b"caf\xe9"), b"caf\xe9"))
    assert await bench.text("read_file", path="link") == "1\tcaf\ufffd"
    assert await bench.text("edit_file", path="link", old_text="c", new_text="C") == "Edited caf\ufffd."


FILE_CALLS = [
    ("read_file", {}),
    ("write_file", {"content": "b"}),
    ("edit_file", {"old_text": "a", "new_text": "b"}),
    ("grep", {"pattern": "a"}),
]


@pytest.mark.parametrize(("tool", "arguments"), FILE_CALLS)
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("fifo", "not a regular file"),
        ("binary", "binary file"),
        ("store/log", "session store"),
        ("STORE/log", "session store"),
        ("soft", "session store"),
        ("hard", "session store"),
    ],
)
async def test_what_is_not_an_ordinary_text_file_is_refused(bench, tool, arguments, path, message):
    os.mkfifo(bench.root / "fifo")
    bench.file("binary", b"a\0b")
    (bench.root / "soft").symlink_to(bench.file("store/log", b"a"))
    (bench.root / "hard").hardlink_to(bench.root / "store/log")
    with pytest.raises(Failure, match=message):
        await bench.call(tool, path=path, **arguments)


@pytest.mark.parametrize(("path", "message"), [("missing", "does not exist"), ("/dev/zero", "not a regular file")])
async def test_what_cannot_be_read_is_named(bench, path, message):
    with pytest.raises(Failure, match=message):
        await bench.call("read_file", path=path)


@pytest.mark.parametrize(("tool", "arguments"), FILE_CALLS)
async def test_a_path_that_is_redirected_after_approval_is_refused(bench, tool, arguments):
    inside, outside = bench.file("inside/a", b"a"), bench.file("../outside/a", b"a")
    action = bench.prepare(tool, path="inside/a", **arguments)
    inside.parent.rename(bench.root / "moved")
    inside.parent.symlink_to(outside.parent)
    with pytest.raises(Failure, match="leads somewhere else"):
        await action.run()
    assert outside.read_bytes() == b"a"


async def test_an_offset_of_zero_is_the_start(bench):
    bench.file("a", b"one\ntwo\n")
    assert await bench.text("read_file", path="a", offset=0) == "1\tone\n2\ttwo"
