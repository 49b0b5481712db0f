import itertools
import os

import pytest

from acp_runtime.base.errors import Failure
from acp_runtime.base.globs import Glob
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.rules import Rules

pytestmark = pytest.mark.anyio

HOW = "To search one, give it as path."


@pytest.fixture(params=["plain folder", "repository"])
def tree(bench, request):
    for name in ("a.py", ".hidden.py", "ignored.py", "build/b.py", "src/c.py", "src/gen/d.py", "src/deep/e.ts"):
        bench.file(name, b"first\r\nneedle\r\n")
    bench.file(".gitignore", b"ignored.py\nbuild/\n/src/gen\n")
    bench.file("store/log.py", b"needle\n")
    (bench.root / "out").symlink_to(bench.file("../outside/f.py", b"needle\n").parent)
    bench.file("../rgrc", b"--follow\n--no-ignore\n")
    if request.param == "repository":
        bench.file(".git/hook.py", b"needle\n")
        bench.file("../.gitignore", b"*\n")
    return bench


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.py", ".", [".hidden.py", "a.py", "src/c.py"]),
        ("./*.py", ".", [".hidden.py", "a.py"]),
        ("src/**", ".", ["src/c.py", "src/deep/e.ts"]),
        ("**/*.{py,ts}", "src", ["src/c.py", "src/deep/e.ts"]),
        ("{build,src/gen,src/deep}/*", ".", ["src/deep/e.ts"]),
        ("!*.py", "src", ["src/deep/e.ts"]),
        ("src/{*.py,*/*.ts}", ".", ["src/c.py", "src/deep/e.ts"]),
    ],
)
async def test_both_tools_see_the_files_that_git_would(tree, pattern, path, expected):
    assert (await tree.text("glob", pattern=pattern, path=path)).split("\n") == expected
    found = await tree.text("grep", pattern="needle$", glob=pattern, path=path)
    assert found.split("\n") == [f"{name}:2:needle" for name in expected]


async def test_a_file_that_is_named_is_listed_only_if_it_fits(tree):
    assert [await tree.text("glob", pattern=each, path="a.py") for each in ("*.py", "*.js")] == ["a.py", "No matches."]


async def test_an_absolute_glob_may_lead_through_a_name_with_a_comma(bench):
    folder = bench.file("Doe, Jane/a.py").parent
    assert await bench.text("glob", pattern=f"{folder}/*.py", path=str(folder)) == "Doe, Jane/a.py"


async def test_no_ignore_file_brings_back_gits_own_files(bench):
    bench.file(".gitignore", b"!.git\n!*/\n")
    for name in (".git/hooks/a", "lib/.git/hooks/b", "lib/hooks/c"):
        bench.file(name)
    assert await bench.text("glob", pattern="**/hooks/*") == "lib/hooks/c"


async def test_an_ignored_file_is_searched_when_it_is_named(tree):
    assert await tree.text("grep", pattern="needle", path="ignored.py") == "ignored.py:2:needle"
    tree.file("module/.git", b"gitdir: x\n")
    assert await tree.text("grep", pattern="gitdir", path="module/.git") == "module/.git:1:gitdir: x"


async def test_a_file_that_is_named_is_searched_whatever_its_glob_and_its_later_bytes(bench):
    bench.file("logs/app.log", b"ERROR one\n" + b"fine\n" * 4000 + b"\0\nERROR two\n")
    found = await bench.text("grep", pattern="ERROR", path="logs/app.log", glob="logs/*.log")
    assert found.split("\n") == ["logs/app.log:1:ERROR one", "logs/app.log:4003:ERROR two"]


@pytest.mark.parametrize("folder", [".venv", ".venv/lib", "node_modules/[pkg]", "made", "../elsewhere", "log"])
async def test_nothing_is_skipped_in_an_ignored_folder_that_is_named(tree, folder):
    tree.file(".gitignore", b"node_modules/\ndist\nmade/*\n!.env.example\n")
    tree.file("log/.gitignore", b"*\n!.gitignore\n")
    for name in ".venv/.gitignore", "../elsewhere/.gitignore":
        tree.file(name, b"*\n")
    for name in ".env.example", f"{folder}/README", f"{folder}/dist/a.js", "src/dist/b.js":
        tree.file(name, b"heron\n")
    found = await tree.text("grep", pattern="heron", path=folder)
    assert [line.rpartition("/")[2] for line in found.splitlines()] == ["README:1:heron", "a.js:1:heron"]
    assert await tree.text("grep", pattern="heron", path="src") == f"No matches. Skipped as ignored: src/dist/. {HOW}"


@pytest.mark.parametrize("folder", ["build/clone", "build/clone/src"])
async def test_a_repository_in_an_ignored_folder_keeps_its_own_rules(tree, folder):
    for name in ".git/HEAD", "src/kept", "src/made":
        tree.file(f"build/clone/{name}", b"heron\n")
    tree.file("build/clone/.gitignore", b"made\n")
    assert await tree.text("grep", pattern="heron", path=folder) == "build/clone/src/kept:1:heron"


async def test_paths_outside_the_workspace_are_absolute(bench):
    path = bench.file("../outside/a").resolve()
    assert await bench.text("glob", pattern=f"{path.parent}/*", path="../outside") == str(path)


async def test_patterns_and_names_are_data(bench):
    bench.file("-v", b"--files $(touch x)\n")
    assert await bench.text("grep", pattern="--files", path="-v") == "-v:1:--files $(touch x)"
    assert await bench.text("glob", pattern="-v") == "-v"
    assert await bench.text("glob", pattern="a:b[") == "No matches."


async def test_odd_names_and_contents_keep_to_one_line_each(bench):
    bench.file(os.fsdecode(b"caf\xe9"), b"needle \xff\n")
    bench.file("late binary", b"needle\n" + b"x\n" * 100_000 + b"\0")
    bench.file("long", b"needle" + b"x" * 100_000)
    bench.file("new\nline", b"needle\n")
    found = (await bench.text("grep", pattern="needle")).split("\n")
    assert [line.partition(":")[0] for line in found] == ["caf\ufffd", "late binary", "long", "new\\nline"]
    assert max(map(len, found)) < 500


@pytest.mark.parametrize("count", [200, 800], ids=["sorted by us", "sorted by ripgrep"])
async def test_past_the_cap_the_first_hits_come_in_order(bench, count):
    names = [f"{folder}/{number:03}{'x' * 200}" for folder in ("a", "a.b") for number in range(count)]
    for name in names:
        bench.file(name, b"needle\n")
    for tool, pattern in (("glob", "*"), ("grep", "needle")):
        *lines, note = (await bench.text(tool, pattern=pattern)).split("\n")
        assert [line.partition(":")[0] for line in lines] == names[: len(lines)]
        assert len(lines) > 200
        assert "Narrow" in note


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("grep", {"pattern": "("}, "unclosed group"),
        ("grep", {"pattern": "a", "path": "missing"}, "does not exist"),
        ("glob", {"pattern": "*/../*"}, "Give the folder as `path`"),
        ("glob", {"pattern": "*.py, *.js"}, "write {a,b}"),
        ("glob", {"pattern": "{a,b}" * 40}, "alternatives"),
    ],
)
async def test_a_bad_search_says_why(bench, tool, arguments, message):
    with pytest.raises(Failure, match=message):
        await bench.call(tool, **arguments)


async def test_what_the_user_denies_is_left_out(bench):
    bench.bounds = Bounds(rules=Rules.parse([], ["read: *.pem", "read: lib/private", "edit: a"], "/"))
    for name in ("a", "lib/key.pem", "lib/private/b", "lib/c"):
        bench.file(name, b"x\n")
    assert await bench.text("glob", pattern="*") == "a\nlib/c"
    assert await bench.text("grep", pattern="x", path="lib") == "lib/c:1:x"


async def test_what_ripgrep_is_told_to_skip_is_never_a_match(bench):
    folders = ("a", "é.", "[b]", "c\n d")
    places = (place for depth in range(4) for place in itertools.product(folders, repeat=depth))
    paths = ["/".join((*place, name)) for place in places for name in ("f.py", "g.")]
    for path in paths:
        bench.file(path)
    ways = ("", "a/", "*/", "**/", "é./", "[b]/")
    names = itertools.cycle(("*.py", "g.", "*", "?.py", "{f.py,a/*}"))
    for first, second in itertools.product(ways, ways):
        pattern = first + second + next(names)
        expected = {path.replace("\n", "\\n") for path in filter(Glob(pattern).matches, paths)}
        assert set((await bench.text("glob", pattern=pattern)).split("\n")) == expected, pattern


async def test_no_matches_names_what_was_skipped(tree):
    skipped = "Skipped as ignored: build/, ignored.py, src/gen/. Skipped as links: out/."
    assert await tree.text("grep", pattern="heron") == f"No matches. {skipped} {HOW}"
    assert await tree.text("glob", pattern="s*/*/*.rs") == f"No matches. Skipped as ignored: src/gen/. {HOW}"


async def test_no_matches_names_nothing_that_a_rule_hides(tree):
    tree.bounds = Bounds(rules=Rules.parse([], ["read: src/gen"], "/"))
    assert await tree.text("grep", pattern="heron", path="src") == "No matches."


async def test_a_glob_that_begins_with_an_ignored_or_linked_folder_searches_it(tree):
    (tree.root / "styles").symlink_to("src/deep")
    assert await tree.text("glob", pattern="build/**/*.py") == "build/b.py"
    assert await tree.text("grep", pattern="needle", glob="styles/*.ts") == "src/deep/e.ts:2:needle"


async def test_the_gate_is_asked_about_where_a_globs_folder_leads(tree):
    for pattern in "out/*.py", "../outside/*", "~/outside/*":
        assert tree.prepare("glob", pattern=pattern).access.target == str(tree.root.parent / "outside")


async def test_context_lines_come_around_each_match(bench):
    bench.file("a", b"1\n2\nneedle\n4\n5\n6\nneedle\n")
    bench.file("b", b"one\nneedle\n")
    found = await bench.text("grep", pattern="needle", context=1)
    assert found.splitlines() == ["a-2-2", "a:3:needle", "4-4", "6-6", "a:7:needle", "b-1-one", "b:2:needle"]


async def test_files_only_names_each_file_once(tree):
    assert await tree.text("grep", pattern="[a-z]", path="src", files_only=True) == "src/c.py\nsrc/deep/e.ts"


@pytest.mark.parametrize("pattern", [r"one\ntwo", "one\ntwo", "(?s)one.*?two", r"one[\s\S]*?two", r"one[\r\n]+two"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
async def test_a_pattern_may_span_lines(bench, pattern, end):
    bench.file("a", end.join([b"one", b"two", b"three", b"one"]))
    assert await bench.text("grep", pattern=pattern) == "a:1:one\na:2:two"


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
async def test_the_match_in_a_long_line_is_shown(bench, mark):
    bench.file("a", mark + b"short\n" + b"x " * 500_000 + b"port 7421" + b" y" * 1000 + b"\n")
    found = await bench.text("grep", pattern=r"port \d+")
    assert (found.startswith("a:2:[...] "), "x port 7421 y" in found, len(found) < 500) == (True, True, True)
