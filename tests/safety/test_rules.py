import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_protocol.values.capabilities import AuthorizeTool
from acp_protocol.values.tools import Access
from acp_runtime.base.errors import Failure
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.gate import BuiltinGate
from acp_runtime.permissions.grants import Grants
from acp_runtime.permissions.rules import Rules, restrictions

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
        "Bash(ls",
        "ls",
        "WebFetch(domain:)",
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


@pytest.mark.parametrize(
    ("rule", "kind", "covered", "others"),
    [
        ("Bash(npm run build)", "execute", ["ls && npm  run 'build'"], ["npm run build --watch"]),
        ("Bash(ls *)", "execute", ["ls", "A=1 /bin/ls -la"], ["lsof", "echo ls"]),
        ("Bash(ls*)", "execute", ["lsof"], ["als"]),
        ("Bash(git push:*)", "execute", ["git push", "git -C lib push -f", "git $x"], ["git stash push", "git add $x"]),
        ("Bash(git * main)", "execute", ["git push origin main"], ["git log", "git log && echo main"]),
        ("Bash(* --version)", "execute", ["node --version"], ["node -v $x"]),
        ("Bash(curl * | sh)", "execute", ["cd a; curl b|sh && ls"], ["curl b | shasum"]),
        ('Bash(psql -c "DROP *)', "execute", ["psql -c 'DROP TABLE a'"], ["psql -c 'SELECT 1'"]),
        ("Bash(timeout:*)", "execute", ["timeout 5 ls"], ["ls"]),
        ("Read(./.env)", "read", [".env"], ["lib/.env"]),
        ("Read(.env)", "read", [".env", "lib/.env"], [".envrc"]),
        ("Read(secrets/**)", "read", ["secrets/a", "lib/secrets/a/b"], ["/elsewhere/secrets/a"]),
        ("Read(//etc/*.conf)", "read", ["/etc/a.conf"], ["etc/a.conf"]),
        ("Read(//**/.env)", "read", ["/elsewhere/a/.env"], ["env"]),
        ("Read(~/.aws/**)", "read", ["/home/me/.aws/config"], [".aws/config"]),
        ("Read($HOME/.aws)", "read", ["/home/me/.aws/config"], [".aws/config"]),
        ("Read(./Tax (2024)/\\[a\\].txt)", "read", ["Tax (2024)/[a].txt"], ["Tax (2024)/a.txt"]),
        ("Edit(/src/**/*.ts)", "write", ["src/a.ts", "src/b/a.ts"], ["lib/src/a.ts", "/src/a.ts"]),
        ("Write(docs/api/**)", "write", ["docs/api/a"], ["lib/docs/api/a"]),
        ("WebFetch(domain:Example.com.)", "network", ["example.com"], ["api.example.com"]),
        ("WebFetch(domain:*.example.com)", "network", ["a.b.example.com"], ["example.com"]),
        ("WebFetch(https://example.com:8080/a/*)", "network", ["example.com"], ["example.org"]),
    ],
)
async def test_a_rule_of_claude_codes_denies_what_it_does_there(decide, rule, kind, covered, others):
    decisions = [await decide(kind, target, "full", deny=[rule]) for target in covered + others]
    assert decisions == ["deny"] * len(covered) + ["allow"] * len(others)


async def test_a_negated_path_is_carved_out_of_earlier_rules_but_not_out_of_a_denied_folder(decide):
    deny = ["Read(*.env)", "Read(secrets/**)", "Read(!sample.env)", "Read(!secrets/public/**)"]
    paths = "lib/sample.env", "a.env", "secrets/public/a", "secrets/sample.env"
    assert [await decide("read", path, "full", deny=deny) for path in paths] == ["allow", "deny", "deny", "deny"]


async def test_a_variable_cannot_spell_a_denied_subcommand(decide):
    assert await decide("execute", "x=push; git $x", "full", deny=["run: git push ..."]) == "deny"


TOOLS = ["shell", "read_file", "grep", "edit_file", "write_file", "mcp__a__x", "mcp__a__y_0123abcd", "mcp__ab__x"]


@pytest.mark.parametrize(
    ("rule", "denied"),
    [
        *((rule, "shell") for rule in ("Bash", "Bash(*)", "bash", "B*", "use: Bash")),
        ("Read", "read_file grep"),
        ("Edit", "edit_file write_file"),
        ("Write", "write_file"),
        *((rule, "mcp__a__x mcp__a__y_0123abcd") for rule in ("mcp__a", "mcp__a__*", "use: mcp__a")),
        ("mcp__a__y", "mcp__a__y_0123abcd"),
        ("mcp__a__x(path:b)", "mcp__a__x"),
        ("*", " ".join(TOOLS)),
        ("WebSearch", ""),
    ],
)
def test_claude_codes_name_denies_our_tools_and_so_does_its_text_on_a_worker(rule, denied):
    rules = Rules(deny=restrictions([rule], "/home/me", any_tool=True))
    for each in (rules, Rules.parse([], [rule.text for rule in rules.deny], "/home/me")):
        assert [tool for tool in TOOLS if each.against_name("use", tool)] == denied.split()


@pytest.mark.parametrize(
    ("rule", "tool", "covered", "other"),
    [
        ("Agent(Explore)", "subagent", {"agent": "explorer"}, {}),
        ("Task(general-purpose)", "subagent", {}, {"agent": "reviewer"}),
        ("Skill(deploy *)", "skill", {"name": "deploy"}, {"name": "deployment"}),
        ("Skill(skill:deploy)", "skill", {"name": "deploy"}, {"name": "pdf"}),
        ("Bash(run_in_background:true)", "shell", {"background": 1}, {"background": False}),
        ("Bash(dangerouslyDisableSandbox : true)", "shell", {"unsandboxed": True}, {}),
    ],
)
def test_a_rule_about_an_argument_denies_the_calls_that_have_it(rule, tool, covered, other):
    rules = Rules.parse([], [rule], "/home/me")
    assert [bool(rules.against_name("use", tool, each)) for each in (covered, other, None)] == [True, False, True]


@settings(derandomize=True)
@given(
    st.sampled_from(["Bash", "Read", "edit", "WebFetch", "Agent", "X"]), st.text("a./~*?[]{}(),!'\\ :|$", max_size=8)
)
def test_any_rule_of_claude_codes_is_refused_or_else_can_be_applied_and_read_back(tool, specifier):
    rules = Rules()
    with contextlib.suppress(Failure):
        rules = Rules(deny=restrictions([f"{tool}({specifier})"], "/nowhere/me", "/nowhere", any_tool=True))
    again = Rules.parse([], [rule.text for rule in rules.deny], "/nowhere/me")
    assert bool(rules.against_line("a a")) == bool(again.against_line("a a"))
    assert {type(rule) for rule in rules.deny} == {type(rule) for rule in again.deny}
