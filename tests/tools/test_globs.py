import pytest

from acp_runtime.base.globs import Glob, is_a_list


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
    glob = Glob(pattern)
    assert (glob.matches(match), glob.matches(miss), is_a_list(pattern)) == (True, False, False)


def test_a_list_of_extensions_narrows_the_search_by_name():
    assert sorted(Glob("*.{py,js}").name_patterns()) == ["*.js", "*.py"]


@pytest.mark.parametrize("text", ["*.py, *.js", "src/*.py,src/*.js", "*.{py,js} *.ts", "!*.py, !*.js"])
def test_a_list_is_told_from_a_glob(text):
    assert is_a_list(text)
