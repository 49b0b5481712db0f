"""An edit whose old text was copied only nearly lands in the one place that it can mean, or nowhere."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.replace import replace

CASES = {
    "trailing space in the file stays": ("a = 1  \nb = 2\n", "a = 1\nb = 2", "a = 1\nb = 3", "a = 1  \nb = 3\n"),
    "trailing space that the model added": ("a\nb\nc\n", "a \nb ", "a \nB", "a\nB\nc\n"),
    "space on a blank line": ("a\n\nb\n", "a\n  \nb", "a\n  \nc", "a\n\nc\n"),
    "a passage that begins and ends in a line": ("f(a,  \n  b) + c\n", "a,\n  b)", "A,\n  b)", "f(A,\n  b) + c\n"),
    "kept punctuation stays": (
        "It\u2019s the \u201cblue\u201d door \u2013 left\u2026 Go.\n",
        'It\'s the "blue" door - left...',
        'It\'s the "blue" door - right...',
        "It\u2019s the \u201cblue\u201d door \u2013 right\u2026 Go.\n",
    ),
    "a new quote stays plain": ('x = "a\u2019b"\n', 'x = "a\'b"', "x = 'b'", "x = 'b'\n"),
    "after an ellipsis": ("So\u2026 it\u2019s on. End\n", "it's on", "it's off", "So\u2026 it\u2019s off. End\n"),
    "too little indentation": (
        "class A:\n    def f():\n        a\n",
        "def f():\n    a",
        "@x\ndef f():\n    if a:\n\n        b",
        "class A:\n    @x\n    def f():\n        if a:\n\n            b\n",
    ),
    "too much indentation": ("if a:\n  b\n", "    if a:\n      b\n", "    if a:\n      c\n    d\n", "if a:\n  c\nd\n"),
    "the first indent left out": ("  if a: \n    b\n", "if a:\n    b", "if c:\n    b\n  d", "  if c:\n    b\n  d\n"),
    "spaces for tabs": (
        "\tif a {\n\t\tb\n",
        "  if a {\n    b",
        "  if a {\n    c {\n      b",
        "\tif a {\n\t\tc {\n\t\t\tb\n",
    ),
    "spaces for tabs, and too few": ("\t\tb\n", "    b", "    if a {\n        b", "\t\tif a {\n\t\t\tb\n"),
    "tabs for spaces": ("a:\n  b:\n    c\n", "\tb:\n\t\tc", "\tb:\n\t\tc:\n\t\t\td", "a:\n  b:\n    c:\n      d\n"),
    "two spaces for four": ("a:\n    b\n", "a:\n  b", "a:\n  if c:\n    b", "a:\n    if c:\n        b\n"),
    "whole lines removed": ("a\n\tb\n\tc\nd\n", "    b\n    c\n", "", "a\nd\n"),
    "line ends and the mark stay": (
        "\ufeff\ta \r\n\tb\r\n",
        "  a\n  b",
        "  a\n  c\n  d",
        "\ufeff\ta \r\n\tc\r\n\td\r\n",
    ),
    "an exact match comes first": ("\ta\n\tb\n  a\n  b\n", "  a\n  b", "  c", "\ta\n\tb\n  c\n"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), CASES.values(), ids=CASES)
def test_the_new_text_is_fitted_to_the_file(before, old, new, after):
    assert replace(before, old, new, every=False).text == after


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        ("a \nb\n\ta\n\tb\n", "a\nb", "c", "nearly at lines 1, 3"),
        ("if a:\n    b\nc\n", "if a:\n    b\n    c", "d", "not found"),
        ("\tx = 10\n", "  x = 1", "  x = 2", "not found"),
        ("a  b\n", "a b", "c", "not found"),
        ("a\nb\n", "    a\n    b", "    a\nb", "cannot be"),
    ],
    ids=["two places", "other nesting", "part of a word", "space inside a line", "no room to outdent"],
)
@pytest.mark.parametrize("every", [False, True])
def test_it_never_guesses(text, old, new, message, every):
    with pytest.raises(ToolError, match=message):
        replace(text, old, new, every=every)


DEPTHS = st.lists(st.integers(0, 3), min_size=2, max_size=6)


@given(DEPTHS, DEPTHS, st.integers(1, 3), st.sampled_from(["\t", "    "]))
def test_a_shifted_edit_equals_the_exact_one(old_depths, new_depths, shift, unit):
    def block(name, depths, level, extra=0):
        return "".join(f"{level * (depth + extra)}{name}{at}\n" for at, depth in enumerate(depths))

    old, new = block("old", [0, 1, *old_depths], "    "), block("new", new_depths, "    ")
    edited = replace(f"top\n{block('old', [0, 1, *old_depths], unit, shift)}end\n", old, new, every=False)
    assert edited.text == f"top\n{block('new', new_depths, unit, shift)}end\n"


@pytest.mark.anyio
async def test_the_model_is_told_of_a_near_match(bench):
    bench.file("a", b"one\n\ttwo\n")
    told = await bench.text("edit_file", path="a", old_text="  two", new_text="  2")
    assert told.startswith("Edited a at line 2. old_text matched but for indentation")


@pytest.mark.parametrize("old", ["def rate_50(order):\n    return order.sum * 50", "return ordr.total * 50"])
def test_a_miss_quotes_the_nearest_passage(old):
    text = "".join(f"def rate_{n}(order):\n    return order.total * {n}\n\n" for n in range(100))
    with pytest.raises(ToolError) as caught:
        replace(text, old, "new", every=False)
    assert "151\tdef rate_50(order):\n152\t    return order.total * 50\n" in caught.value.message
    assert len(caught.value.message) < 300
