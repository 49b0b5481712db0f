"""A patch or an edit is refused with a message, or changes what it names and keeps the file's mark and line ends.

An input is a file and a patch, with a NUL between them. The file's lines are also patched to become the second text's.
"""

import json
import re
from contextlib import suppress
from difflib import unified_diff
from functools import partial

from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.notebook import Notebook, edit_cells
from acp_runtime.tools.patch_format import apply_hunks, parse
from acp_runtime.tools.replace import replace

MAX_BYTES = 600
_UPDATE = "*** Begin Patch\n*** Update File: a\n{}\n*** End Patch"
_CELLS = [
    {"cell_type": "code", "source": ["a\n", "b"], "outputs": [{"text": "1"}]},
    {"cell_type": "raw", "source": "c"},
]
SEEDS = [
    f"{text}\0{_UPDATE.format(hunks)}".encode()
    for text, hunks in (
        ("class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n", "@@ class B:\n@@ def f():\n-    x\n+    y"),
        ("\ufeffa\r\nb\r\nc", "*** Move to: b\n@@\n-c\n+C\n*** End of File\n@@\n+0\n a\n-b"),
        ("if a: \n\tb \u2013 1\n", " if a:\n     b - 1\n+    c\n*** Add File: b\n+new\n*** Delete File: c"),
        (json.dumps({"cells": _CELLS}), " a\n-b\n+[cell: markdown]\n+d"),
    )
] + [b"a\nb\n\n c\nb\n\0a\n\n c\nd\nb\n", b"if a:\n\tb\n\0if a:\n    b\0if c:\n    b\n    d"]
WORDS = [b"@@", b"@@ a\n", b"\n", b"\r\n", b"\r", b"\n+", b"\n-", b"\n ", b"\t", b"  ", b"\0", b"*** End of File\n"]


def check(data):
    text, patch, *rest = [*data.decode(errors="replace").split("\0"), ""]
    with suppress(ToolError):
        for file in parse(patch):
            if file.hunks:
                _check_edit(text, partial(apply_hunks, hunks=file.hunks))
    if patch and rest:
        _check_edit(text, partial(replace, old=patch, new=rest[0], every=False))
    if not re.search("[\r\ufeff]", text + patch):
        _check_diff(text.split("\n"), patch.split("\n"))


def _check_edit(text, edit):
    with suppress(ToolError):
        edited = edit_cells(text, edit).text
        if Notebook.parse(text):
            assert isinstance(json.loads(edited.removeprefix("\ufeff"))["cells"], list)
        elif "\ufeff" not in str(edit):
            assert edited.startswith("\ufeff") >= text.startswith("\ufeff") or "\\ufeff" in str(edit)
        if "\r" not in text and "\\r" not in str(edit):
            assert "\r" not in edited


def _check_diff(old, new):
    """A diff gives its new text, unless it is refused as ambiguous."""
    lines = ["@@" if line.startswith("@@") else line for line in unified_diff(old, new, n=2, lineterm="")][2:]
    if lines:
        [file] = parse(_UPDATE.format("\n".join(lines)))
        try:
            outcome = apply_hunks("\n".join([*old, ""]), file.hunks).text
        except ToolError as error:
            outcome = error.message
        assert outcome == "\n".join([*new, ""]) or "fits at both" in outcome
