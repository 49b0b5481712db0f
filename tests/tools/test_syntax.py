"""After a step's edits the model is told of the syntax errors that they introduced, and of nothing else."""

import pytest

from acp_runtime.toolkit.syntax import introduced_errors
from support.model import Reply, call

VALID = {
    "a.py": "x = [\n    f(1),\n]\n",
    "a.json": '{ // why\n  "a": [1, "//)"]\n}\n',
    "a.toml": "[a]\nb = [1, 2]\n",
    "a.yml": "a: ${{ b }}\nc: !Ref [1, 2]\n",
    "a.sh": "f() {\n  echo $(date)\n}\n",
    "a.c": "int f(void) {\n  return g(1);\n}\n",
    "a.cpp": "auto f() {\n  return g<int>(1);\n}\n",
    "a.cs": "class A {\n  int F() => G(1);\n}\n",
    "a.go": "package a\nvar x = g(``)\n",
    "A.java": "class A {\n  int x = g(1);\n}\n",
    "a.jsx": "function f() {\n  return <a>{g(1)}</a>;\n}\n",
    "a.php": "<?php\necho g(1);\n",
    "a.rb": "def f\n  g(1)\nend\n",
    "a.rs": "fn f() {\n    g(1);\n}\n",
    "a.ts": "function f(): void {\n  g<number>(1);\n}\n",
    "a.tsx": "function f(): void {\n  g(<a />);\n}\n",
}


@pytest.mark.anyio
@pytest.mark.parametrize(("name", "text"), VALID.items(), ids=VALID)
async def test_a_lost_bracket_is_reported_and_valid_code_is_not(name, text):
    lost = text.rindex("]" if name in ("a.json", "a.toml", "a.yml") else ")")
    assert await introduced_errors(name, "", text) == ""
    assert f"yntax error at {name}:" in await introduced_errors(name, text, text[:lost] + text[lost + 1 :])


@pytest.mark.anyio
@pytest.mark.parametrize(("name", "text"), [("a.py", "def f():\nprint 1\n"), ("a.c", "int f() {\n  g(1;\n}\n")])
async def test_an_error_that_was_there_before_is_not_reported(name, text):
    assert await introduced_errors(name, text, f"\n\n{text}") == ""


@pytest.mark.anyio
async def test_a_new_error_beside_an_old_one_is_reported():
    old = "fn f() {\n    g(1;\n}\n"
    report = await introduced_errors("a.rs", old, old + "fn h() {\n    g(2;\n}\n")
    assert report == "[Possible syntax error at a.rs:5: missing )]\n5\t    g(2;"


@pytest.mark.anyio
async def test_an_error_that_the_parser_cannot_place_gives_the_lines_that_hold_it():
    text = "export const A = () => (\n  <div>\n    <b>x\n  </div>\n)\n"
    assert "a.tsx:1: the parser cannot follow the code from here to line 5" in await introduced_errors(
        "a.tsx", "", text
    )


@pytest.mark.anyio
async def test_a_long_file_is_checked_too():
    text = "x = 1\n" * 20_000
    assert "a.py:20001: '(' was never closed" in await introduced_errors("a.py", text, text + "f(\n")


def edit(old, new):
    return call("edit_file", path="a.py", old_text=old, new_text=new).calls[0]


def test_an_error_is_added_to_the_steps_last_edit_of_the_file(rig):
    rig.file("a.py", "f(1)\nx = '\\d'\n")
    agent, session = rig.open("edit")
    results = rig.turn(agent, session, Reply(calls=[edit("1)", "1"), edit("x", "y")]))
    assert results == ["Edited a.py.", "Edited a.py.\n[Syntax error at a.py:1: '(' was never closed]\n1\tf(1"]
    agent.kill()
    assert rig.turn(rig.reopen(session), session) == results


def test_an_error_that_the_same_step_mends_is_not_reported(rig):
    rig.file("a.py", "x = '\\d'\n")
    agent, session = rig.open("edit")
    assert rig.turn(agent, session, Reply(calls=[edit("= ", "= f("), edit("d'", "d')")])) == ["Edited a.py."] * 2
    assert "Warning" not in agent.stderr
