import shutil
import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from acp_runtime.permissions.bash import simple_commands
from acp_runtime.permissions.command_rules import command_rules


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("git status --short", ["run: git status ..."]),
        ("ls *.py; ls ~ &", ["run: ls ..."]),
        ("cd src && pytest -q 2>&1 | tail -5", ["run exactly: cd src", "run: pytest ..."]),
        ("npm run build >/dev/null || echo 'a; b'\npwd", ["run: npm run build ...", "run: echo ...", "run: pwd ..."]),
        ('grep -n "end$" a', ["run: grep ..."]),
        ('git commit -m "one\n\ntwo"', ["run: git commit ..."]),
        (".venv/bin/ruff check .", ["run: ruff check ..."]),
        ("python -m pytest a; uv run pytest; poetry run python3 -m pytest; /p/venv/bin/pytest", ["run: pytest ..."]),
        ("npx tsc --noEmit; node_modules/.bin/tsc", ["run: tsc ..."]),
        ("CI=1 PYTHONPATH=src python -m pytest -q; pytest", ["run: CI=1 PYTHONPATH=src pytest ...", "run: pytest ..."]),
        ("timeout 60 npx tsc; timeout 5m cargo test", ["run: tsc ...", "run: cargo test ..."]),
        ("uv run python -m unittest -v", ["run: python -m unittest ..."]),
    ],
)
def test_each_part_needs_its_rule(line, rules):
    assert list(command_rules(line)) == rules


@pytest.mark.parametrize(
    "line",
    [
        *("python a.py", "sh -c 'ls'", "env ls", "sudo ls", "rm -r build", r"find . -name \*.o -delete", "unknown a"),
        *("git push", "git -c a=b status", "git", "npm run", "npm run --silent", "git diff --output=a", "git diff *"),
        *("go test -exec a", "pytest --basetemp=a", "echo ls | sh", "ls | xargs rm", "rm '*'"),
        *("A=b python a.py", "ls | LD_PRELOAD=a head", "timeout 5 rm a", "timeout 5"),
        *("python -m pip install a", "uv run --with a pytest", "npx pytest", "npx mkdir", "python -m pytest -o a"),
    ],
)
def test_what_could_do_anything_is_remembered_only_exactly(line):
    assert command_rules(line) == (f"run exactly: {line}",)


@pytest.mark.parametrize(
    "line",
    [
        *("ls $(a)", "ls `a`", 'ls "$(a)"', 'ls "`a`"', "ls <(a)", "$A", "ls ${A:=b}", "ls $[1]", r"ls $'\x41'"),
        *(
            "A=$b ls",
            "A=~ ls",
            "A=b",
            "export A=b",
            "l* a",
            "'ls'",
            "ls {a,b}",
            "(ls)",
            "{ ls; }",
            "f() { ls; }",
            "! ls",
        ),
        *("ls >a", "ls >>a", "ls >&a", "ls <a", "ls >/dev/null a", "ls >/dev/null2", "cat <<E\na\nE", "cat <<<a"),
        *("ls 'a", "ls &&", "ls\n\\\nrm a", "l\\\ns", "ls\rrm", "ls\frm", "ls\xa0a", "ls # a", "ls \x1b[2K", " "),
        *("time ls", "coproc ls", "if ls; then ls; fi", "[[ a ]]", "python -c 'a\nb'", "rm " + "a" * 400),
    ],
)
def test_what_cannot_be_analysed_or_shown_has_no_rule(line):
    assert command_rules(line) is None


def test_what_is_allowed_without_variables_is_not_allowed_with_them():
    rules = command_rules("CDPATH=/ cd a && PATH=. ls", allowed=lambda _: True, is_inside=lambda _: True)
    assert rules == ("run exactly: CDPATH=/ cd a", "run: PATH=. ls ...")


WORDS = ["a", "-x", "2", "é", "'a b;'", '"a b"', '""', r"\;", '"a$"', r'"\""', "a=b", "a#b", "'\n'"]
JOINTS = [";", " && ", "\n", " | ", " & ", " 2>&1; ", " >/dev/null\n"]
NOISE = [*"\\\n\t\r '\"#$`;&|()<>{}!=", "\\\n", "\\ ", "\n\\", "2>&1", " >/dev/null", "$(q)", "q"]
COMMAND = st.tuples(st.sampled_from(["p", "q", "A=b p"]), st.lists(st.sampled_from(WORDS), max_size=3)).map(
    lambda parts: " ".join([parts[0], *parts[1]])
)


@st.composite
def lines(draw):
    line = "".join(draw(COMMAND) + draw(st.sampled_from(JOINTS)) for _ in range(draw(st.integers(0, 2))))
    line += draw(COMMAND)
    for noise in draw(st.lists(st.sampled_from(NOISE), max_size=2)):
        at = draw(st.integers(0, len(line)))
        line = line[:at] + noise + line[at:]
    return line


# With no PATH, bash hands every command to this function, which records its words in a file of their own.
RECORDER = r"""PATH=/nonexistent; command_not_found_handle() { printf '%s\0' "$@" >"$PWD/$BASHPID.words"; }"""


@settings(max_examples=150)
@given(lines())
def test_bash_runs_just_the_commands_that_were_found(tmp_path_factory, line):
    commands = simple_commands(line)
    assume(commands and not any("/" in command.words[0] for command in commands))
    folder = tmp_path_factory.mktemp("bash")
    argv = [shutil.which("bash"), "-c", f'{RECORDER}; eval "$0"; wait', line]
    subprocess.run(argv, cwd=folder, env={}, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    ran = sorted(path.read_bytes().decode().split("\0")[:-1] for path in folder.iterdir())
    found = sorted(command.words for command in commands)
    assert all(words in found for words in ran) if "||" in line else ran == found
