"""Reading a patch, and finding the one place of each hunk."""

import re
from difflib import unified_diff

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.patch_format import apply_hunks, parse

TWINS = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n"


def patched(text, hunks):
    [file] = parse(f"*** Begin Patch\n*** Update File: a\n{hunks}\n*** End Patch")
    return apply_hunks(text, file.hunks).text


CASES = {
    "whole lines only": ("ab\nb\n", "-b\n+c", "ab\nc\n"),
    "an anchor picks the place": (TWINS, "@@ class B:\n-    x\n+    y", TWINS[:-2] + "y\n"),
    "nested anchors": (TWINS, "@@ class A\n@@ def f():\n-    x\n+    y", TWINS.replace("x", "y", 1)),
    "an anchor that is also context": ("a\nb\n", "@@ a\n a\n-b\n+c", "a\nc\n"),
    "the same hunk for each place": ("x\na\nx\n", "@@\n-x\n+y\n@@\n-x\n+z", "y\na\nz\n"),
    "a later hunk bounds an earlier": ("x\na\nx\n", "@@\n-x\n+y\n@@\n-a\n+b", "y\nb\nx\n"),
    "hunks out of order": ("a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A", "A\nb\nC\n"),
    "shared context": ("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n"),
    "the end of the file": ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
    "a bare insertion": ("a\n", "+b", "a\nb\n"),
    "an insertion after an anchor": ("a\nc\n", "@@ a\n+b", "a\nb\nc\n"),
    "into an empty file": ("", "+a", "a\n"),
    "everything removed": ("a\n", "-a", ""),
    "no last line end": ("a\nb", " b\n+c", "a\nb\nc"),
    "line ends and the mark": ("\ufeffa\r\nb", "+0\n a\n-b\n+c\n+d", "\ufeff0\r\na\r\nc\r\nd"),
    "a blank line without its space": ("a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n"),
    "a near match": ("if a: \n\tb \u2013 1\n", " if a:\n     b - 1\n+    c", "if a: \n\tb \u2013 1\n\tc\n"),
    "git's header": ("a\nb\n", "@@ -2,1 +2,1 @@ a\n-b\n+c", "a\nc\n"),
}


@pytest.mark.parametrize(("before", "hunks", "after"), CASES.values(), ids=CASES)
def test_a_hunk_lands_in_its_place(before, hunks, after):
    assert patched(before, hunks) == after


@pytest.mark.parametrize(
    ("text", "hunks", "message"),
    [
        (TWINS, "-    x\n+    y", "both line 3 and line 6"),
        (TWINS, "@@ def f():\n-    x\n+    y", "both line 3 and line 6"),
        (TWINS, "@@ def f():\n+    y", "fits at both"),
        (TWINS, "@@ class C:\n-    x\n+    y", "No line begins as `@@ class C:`"),
        ("f:\n x \ng:\n x\n", "@@ f:\n- x\n+ y", "both line 2 and line 4"),
        ("a\nb\n", "@@\n-a\n+b\n@@\n-a\n+c", "Two hunks change line 1"),
        ("one\ntotal = 1\n", "-total = 2\n+y", "nearest passage is:\n1\tone\n2\ttotal = 1"),
        ("a\n", "a", "Line 3 of the patch is `a`"),
        ("a\n", " a", "changes nothing"),
    ],
)
def test_a_hunk_without_one_place_is_refused(text, hunks, message):
    with pytest.raises(ToolError, match=re.escape(message)):
        patched(text, hunks)


@pytest.mark.parametrize("patch", ["", "*** Begin Patch\n*** Delete File: a", "*** Begin Patch\n*** End Patch"])
def test_a_patch_that_is_cut_off_or_empty_is_refused(patch):
    with pytest.raises(ToolError, match="A patch must"):
        parse(patch)


LINES = st.lists(st.sampled_from(["a\n", "b\n", " a\n", "\n", "c\n"]), max_size=12)


@given(LINES, LINES, st.integers(1, 3))
def test_a_diff_gives_its_new_text_or_is_refused_as_ambiguous(old, new, context):
    if hunks := re.sub(r"(?m)^@@.*", "@@", "".join(list(unified_diff(old, new, n=context))[2:])):
        try:
            outcome = patched("".join(old), hunks.removesuffix("\n"))
        except ToolError as error:
            outcome = error.message
        assert outcome == "".join(new) or "fits at both" in outcome
