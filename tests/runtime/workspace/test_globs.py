import pytest

from acp_runtime.workspace.globs import Glob


@pytest.mark.parametrize(
    ("pattern", "match", "miss"),
    [
        ("*.py", "a/b/.c.py", "a.py/b"),
        ("src/*.py", "src/a.py", "src/a/b.py"),
        ("src/**/t?st/*", "src/test/a", "lib/src/test/a"),
        ("**/a/**/b", "x/a/y/z/b", "x/y/b"),
        ("src/", "src/a/b", "src"),
        ("{src/a,b{c,d}}.[ch]", "x/bd.h", "x/src/a.c"),
        ("app/[id]/*", "app/[id]/page.tsx", "app/id/page.tsx"),
        ("pages/[id].*", "pages/[id].tsx", "pages/id.tsx"),
        ("app/\\[id\\]/*", "app/[id]/page.tsx", "app/i/page.tsx"),
        ("*.py, *.js", "a/b.js", "a/b.ts"),
        ("my notes/*", "my notes/a", "notes/a"),
        ("*.{py, js}", "a.js", "a.ts"),
        ("[^a].py", "b.py", "a.py"),
        ("!src", "lib/a.py", "src/a.py"),
        ("*a" * 30 + "b", "a" * 30 + "b", "a" * 200),
        ("**/a/" * 20 + "b", "a/" * 20 + "b", "a/" * 60 + "c"),
    ],
)
def test_matching(pattern, match, miss):
    assert Glob(pattern).matches(match)
    assert not Glob(pattern).matches(miss)
