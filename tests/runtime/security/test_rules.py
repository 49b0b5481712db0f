import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.capabilities import AuthorizeTool
from acp_protocol.values.tools import Access
from acp_runtime.failure import Failure
from acp_runtime.security.bounds import Bounds
from acp_runtime.security.gate import BuiltinGate
from acp_runtime.security.grants import Grants
from acp_runtime.security.rules import Rules

pytestmark = pytest.mark.anyio


@pytest.fixture
def cwd(tmp_path):
    cwd = tmp_path.resolve() / "build" / "work"
    cwd.mkdir(parents=True)
    return cwd


@pytest.fixture
def decide(tmp_path, cwd):
    async def decide(kind, target, mode="ask", allow=(), deny=()):
        gate = BuiltinGate(Grants(str(tmp_path / "grants")), Bounds(rules=Rules.parse(allow, deny, "/home/me")), [])
        access = Access(kind, str(cwd / target) if kind in ("read", "write") else target)
        request = AuthorizeTool("session", "main", "call", "tool", {}, access, mode, str(cwd))
        return (await gate.authorize_tool(request)).decision

    return decide


@pytest.mark.parametrize(
    ("rule", "kind", "covered", "other"),
    [
        ("edit: docs", "write", "lib/docs/a/b", "docs2/a"),
        ("edit: ./docs/**", "write", "docs/a", "lib/docs/a"),
        ("edit: src/*.{c,h}", "write", "src/a.h", "src/lib/a.h"),
        ("edit: ../beside", "write", "{parent}/beside/a", "beside/a"),
        ("edit files in the workspace", "write", "a/b", "/elsewhere/a"),
        ("read: ~/notes/", "read", "/home/me/notes/a", "/home/me/notes2"),
        ("read: /opt/**/*.h", "read", "/opt/a/b.h", "/opt/a/b.c"),
        ("run: git push ...", "execute", "git push origin", "git pull"),
        ("run exactly: rm -r 'a b'", "execute", 'rm -r "a b"', "rm -r 'a b' c"),
        ("fetch: *.Example.com", "network", "docs.example.com", "example.com.test"),
        ("use: docs/*", "external", "docs/search", "other/search"),
    ],
)
async def test_a_rule_covers_what_it_names_and_deny_wins(decide, cwd, rule, kind, covered, other):
    targets = covered.format(parent=cwd.parent), other
    assert [await decide(kind, target, allow=[rule]) for target in targets] == ["allow", "ask"]
    assert [await decide(kind, target, "full", [rule], [rule]) for target in targets] == ["deny", "allow"]


async def test_a_rule_for_a_tool_covers_its_calls(decide):
    assert await decide("execute", "ls $(a)", allow=["use: tool"]) == "allow"
    assert await decide("none", "", "full", deny=["use: to*"]) == "deny"


async def test_allowing_outranks_neither_plan_mode_nor_guarded_files_nor_the_rest_of_a_line(decide, cwd):
    (cwd / "docs").symlink_to("/elsewhere")
    assert await decide("write", "/elsewhere/a", allow=["edit: ./docs"]) == "ask"
    assert await decide("write", "a", "plan", allow=["edit: ."]) == "deny"
    assert await decide("write", ".git/config", allow=["edit: .", "use: tool"]) == "ask"
    lines = "make a && make b", "make; rm a", "make $(rm a)", "./make", "make | sh"
    assert [await decide("execute", line, allow=["run: make ..."]) for line in lines] == ["allow", *["ask"] * 4]


async def test_a_denied_name_is_denied_in_any_case_anywhere_and_behind_a_link(decide, cwd):
    (cwd / ".env").symlink_to("real")
    deny = ["read: .env", "read: build"]
    for path in ("lib/.ENV", "/elsewhere/.env", "real"):
        assert [await decide(kind, path, "full", deny=deny) for kind in ("read", "write")] == ["deny", "deny"]
    assert await decide("read", "a", "full", deny=deny) == "allow"  # the folders above the workspace do not count


@pytest.mark.parametrize(
    "line",
    [
        *("ls && git push", "ls | git push", "echo $(git push)", 'echo "`git push`"', "if ls; then git push; fi"),
        *("A=1 /usr/bin/git -C lib 'push'", "g\\it pu\\\nsh", "git >log push", "ls && git 2>&1 push", "(git push) &"),
        *(
            "env A=1 timeout 5 git push",
            *(f"env {'A=1 ' * n}git push" for n in (40, 400)),
            "bash -lc 'ls; git push'",
            "eval git push",
            *("bash <<'E'\nls\ngit push\nE", "sudo sh <<< 'git push'", "cat <<E | bash\ngit push\nE"),
            *("env X=1 bash -eo pipefail <<E\ngit push\nE", "timeout 10 sh -s x <<E\ngit push\nE"),
            *(f"bash {words} <<E\ngit push\nE" for words in ("-se -- main", "/dev/stdin", "+x", "-O extglob")),
            *(f"cat <<E | bash {rest}\ngit push\nE" for rest in ("2>&1", "&& echo ok", "| tail -5")),
            "$GIT push",
            "git push '",
        ),
    ],
)
async def test_a_denied_command_is_found_anywhere_in_a_line(decide, line):
    assert await decide("execute", line, "full", deny=["run: git push ..."]) == "deny"


@pytest.mark.parametrize(
    "line",
    [
        "echo git push",
        'for f in *; do "$V/bin/git" add $f; done',
        "cat <<E\ngit push\nE",
        "bash install.sh <<E\nit's fine\nE",
    ],
)
async def test_a_mere_mention_is_not_denied(decide, line):
    assert await decide("execute", line, "full", deny=["run: git push ..."]) == "allow"


@pytest.mark.parametrize(
    "rule",
    [
        "Bash(ls)",
        "read:",
        "run: git push",
        "run: ...",
        "run: a|b ...",
        "run: 'a ...",
        "fetch: http://a",
        "read: */../a",
    ],
)
def test_a_faulty_rule_is_named(rule):
    with pytest.raises(Failure) as failure:
        Rules.parse([], ["use: shell", rule], "/home/me")
    assert repr(rule) in failure.value.message


@given(
    st.sampled_from(["use", "run", "run exactly", "read", "edit", "fetch"]), st.text("a./~*?[]{},!'\\ :#", max_size=8)
)
def test_any_rule_is_refused_or_else_can_be_applied(verb, subject):
    rules = Rules()
    with contextlib.suppress(Failure):
        rules = Rules.parse([f"{verb}: {subject}"], [f"{verb}: {subject}"], "/nowhere/me")
    roots = ["/nowhere/work"]
    if rules.allows_path("read", "/nowhere/work/a", roots):
        assert rules.against_paths("edit", roots)("/nowhere/work/a")
    if rules.allows_command(["a", "a"]):
        assert rules.against_line("a a")
