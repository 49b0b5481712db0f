"""A command's output loses its escape codes however it is cut, and folding hides only what its notes account for."""

import re

from acp_runtime.base.logs import fold, trouble_in
from acp_runtime.base.terminal import COLUMNS, ROWS, StyleFilter, render
from fuzz.inputs import pieces

MAX_BYTES = 1500
SEEDS = [
    b"\x1b[1;31ma\x1b[m\x1b[K a\r\n10%\r\x1b[K100%\n\x1b]8;;url\x1b\\link\x1b]0;t\x07\x1b[2A\x1b7x\x1b8\x08\x1b[2J",
    b"".join(b"test_%d ... ok\n" % n for n in range(20)) + b"error: no\n  detail\n0 failed\n",
    b"".join(b"# Subtest: t\nok %d - t\n  ---\n  ms: 1\n  ...\n" % n for n in range(9)) + b"not ok 9\n",
    b"".join(b'{"level":"info","n":%d}\n' % n for n in range(12)) + "@@ -1 +1 @@\n-é\n+b\n".encode(),
]
WORDS = [
    b"\x1b",
    b"\x1b[",
    b"\x1b[m",
    b"\x1b[K",
    b"\x1b]",
    b"\x07",
    b"\r",
    b"\n",
    b"99",
    b";",
    b"error ",
    b"Get 1\n" * 9,
]
_NOTE = re.compile(r"\[(\d+) similar lines at offset (\d+)\]")


def check(data):
    text = _seen([data])
    assert not re.search("[\x07\x08\r\x1b]", text)
    assert len(text) <= 3 * len(data) + COLUMNS * ROWS * (1 + data.count(b"J"))
    # No word may come out in pieces, or a secret could pass redaction.
    if not re.search(rb"\x1b(?!\[[0-9;]{0,9}m(?!\x1b\[K))", data):
        assert _seen(pieces(data)) == text
    assert len(trouble_in(text, 100).encode()) <= 100
    if not _NOTE.search(text):
        assert _unfolded(fold(text), text.encode()) == text


def _seen(chunks):
    passed = []
    styles = StyleFilter(passed.append)
    for chunk in chunks:
        styles.add(chunk)
    return render(b"".join(passed).decode(errors="replace"))


def _unfolded(folded, whole):
    """Put back the lines that each note points to."""
    return _NOTE.sub(lambda note: b"\n".join(whole[int(note[2]) :].split(b"\n")[: int(note[1])]).decode(), folded)
