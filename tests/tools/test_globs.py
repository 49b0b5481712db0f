import pytest

from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.globs import Glob, as_list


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
        ("src/*.py, src/*.js", "src/b.js", "b.js"),
        ("*.{py,js},Makefile,", "a/Makefile", "a/js"),
        ("*.py *.js", "a.js", "a.ts"),
        ("*.py *.js, *.ts", "a.js", "a.rs"),
        ("*.{py,js} *.ts", "a.js", "a.rs"),
        ("!*.py, !*.js", "a.ts", "a.js"),
        ("Doe, Jane.txt", "a/Doe, Jane.txt", "Doe.txt"),
        ("*,v", "a.c,v", "a.c"),
        ("my notes/*", "my notes/a", "notes/a"),
        ("*.{py, js}", "a.js", "a.ts"),
        ("[^a].py", "b.py", "a.py"),
        ("!src", "lib/a.py", "src/a.py"),
        ("*a" * 30 + "b", "a" * 30 + "b", "a" * 200),
        ("**/a/" * 20 + "b", "a/" * 20 + "b", "a/" * 60 + "c"),
    ],
)
def test_matching(pattern, match, miss):
    glob = Glob(*as_list(pattern))
    assert (glob.matches(match), glob.matches(miss)) == (True, False)


def test_a_list_of_extensions_narrows_the_search_by_name():
    assert sorted(Glob(*as_list("*.py, *.js")).name_patterns()) == ["*.js", "*.py"]


def test_a_list_that_both_takes_and_leaves_out_is_refused():
    with pytest.raises(WorkspaceError, match="all or none"):
        Glob(*as_list("*.py, !test_*"))
