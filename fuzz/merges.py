"""A merge keeps each side's changes, invents no line, and does not depend on which side is ours.

An input is the base and the two sides, with a NUL between them.
"""

from acp_runtime.base.merge import merge

MAX_BYTES = 150
SEEDS = [b"a\nb\nc\nd\n\0A\nb\nc\nd\n\0a\nb\nc\nD", b"a\na\nb\n\0a\nb\n\0a\na\na\nb\nc\n"]
WORDS = [b"a\n", b"b\n", b"\n", b"\r\n", b"\0"]


def check(data):
    base, ours, theirs, *_ = [*data.decode(errors="replace").split("\0"), "", ""]
    for sides in (ours, base), (base, ours), (ours, ours):
        assert merge(base, *sides) == (ours, True)
    merged, swapped = merge(base, ours, theirs), merge(base, theirs, ours)
    assert merged.is_clean == swapped.is_clean
    old, first, second, result = (set(text.split("\n")) - {""} for text in (base, ours, theirs, merged.text))
    assert result >= (first | second) - old
    if merged.is_clean:
        assert merged.text == swapped.text
        assert result <= first | second
