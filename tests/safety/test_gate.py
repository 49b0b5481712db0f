import os

import pytest

from acp_protocol.values.capabilities import AuthorizeTool, ScreenInput
from acp_protocol.values.tools import Access
from acp_runtime.base.redaction import Secrets
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.gate import BuiltinGate
from acp_runtime.permissions.grants import Grants

pytestmark = pytest.mark.anyio

MODES = ("plan", "ask", "edit", "auto", "full")


@pytest.fixture
def cwd(tmp_path):
    return str(tmp_path.resolve() / ".claude" / "work")


@pytest.fixture
def grants(tmp_path):
    return Grants(str(tmp_path / "grants"))


@pytest.fixture
def authorize(grants, cwd):
    gate = BuiltinGate(grants, Bounds([f"{cwd}/home/ours"]), [])

    async def authorize(kind, target, mode="ask", sandboxed=False):
        access = Access(kind, target.format(cwd=cwd), sandboxed)
        call = "session", "main", "call", "tool", {}
        return await gate.authorize_tool(AuthorizeTool(*call, access, mode, cwd, ("/added",)))

    return authorize


@pytest.mark.parametrize(
    ("kind", "target", "decisions"),
    [
        ("none", "", "allow allow allow allow allow"),
        ("host", "", "deny allow allow allow allow"),
        ("external", "a/b", "deny ask ask ask allow"),
        ("network", "example.com", "ask ask ask ask allow"),
        ("read", "{cwd}/a", "allow allow allow allow allow"),
        ("read", "{cwd}/.git/config", "allow allow allow allow allow"),
        ("read", "{cwd}-other/a", "ask ask ask ask allow"),
        ("write", "{cwd}/.gitignore", "deny ask allow allow allow"),
        ("write", "/added/a", "deny ask allow allow allow"),
        ("write", "/added/.git/config", "deny ask ask ask allow"),
        ("write", "{cwd}-other/a", "deny ask ask ask allow"),
        ("write", "{cwd}/.git/config", "deny ask ask ask allow"),
        ("execute", "ls", "deny ask ask ask allow"),
    ],
)
async def test_the_mode_table(authorize, kind, target, decisions):
    assert [(await authorize(kind, target, mode)).decision for mode in MODES] == decisions.split()


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        *(("write", f"{{cwd}}/{name}") for name in (".git", "sub/.GIT/hooks/a", ".git./config", ".acp-server.toml")),
        *(("write", f"{{cwd}}/{name}") for name in (".claude/a", ".vscode/tasks.json", "home/OURS/a", "linked/a")),
        ("write", "/elsewhere/.git/config"),
        ("read", "{cwd}/home/ours/config.toml"),
        ("read", "{cwd}/home"),
        ("execute", "ls $(a)"),
    ],
)
async def test_what_grants_power_always_asks(authorize, grants, cwd, kind, target):
    os.makedirs(cwd)
    os.symlink("linked", f"{cwd}/.agents")
    grants.add(cwd, (await authorize("write", "{cwd}/a")).rules + (await authorize("execute", "ls")).rules)
    for mode in ("ask", "edit", "auto"):
        answer = await authorize(kind, target, mode)
        assert (answer.decision, answer.rules) == ("ask", ())
        assert answer.reason


@pytest.mark.parametrize(
    ("kind", "first", "alike", "unlike"),
    [
        ("execute", "git status", "git status -s", "git push"),
        ("network", "example.com", "example.com", "www.example.com"),
        ("execute", "rm a", "rm a 2>/dev/null", "rm a b"),
        ("write", "{cwd}/a", "{cwd}/b", "/elsewhere/a"),
        ("write", "/elsewhere/a", "/elsewhere/a", "/elsewhere/b"),
        ("read", "/elsewhere/a", "/elsewhere/a", "/elsewhere/b"),
    ],
)
async def test_a_rule_covers_its_like_until_it_is_revoked(authorize, grants, cwd, kind, first, alike, unlike):
    (rule,) = (await authorize(kind, first)).rules
    grants.add("/another/workspace", [rule])
    assert (await authorize(kind, alike)).decision == "ask"
    grants.add(cwd, [rule])
    assert [(await authorize(kind, target)).decision for target in (alike, unlike)] == ["allow", "ask"]
    grants.revoke(cwd, rule)
    assert (await authorize(kind, alike)).decision == "ask"


async def test_every_part_of_a_command_must_be_allowed_and_no_rule_outranks_plan_mode(authorize, grants, cwd):
    grants.add(cwd, ["run: ls ..."])
    answer = await authorize("execute", "ls && rm a")
    assert (answer.decision, answer.rules) == ("ask", ("run exactly: rm a",))
    assert (await authorize("execute", "ls", "plan")).decision == "deny"


async def test_only_auto_mode_lets_a_sandboxed_command_run_unasked(authorize):
    decisions = [(await authorize("execute", "ls $(a)", mode, sandboxed=True)).decision for mode in MODES]
    assert decisions == ["deny", "ask", "ask", "allow", "allow"]


async def test_keys_are_redacted_but_placeholders_are_not(grants):
    gate = BuiltinGate(grants, Bounds(), ["", "x", "ollama", "sk-0123456789", "sk-0123456789-longer"])
    redacted = await gate.screen_input(ScreenInput("session", "main", "sk-0123456789-longer, sk-0123456789", "tool"))
    assert (redacted.outcome, redacted.text) == ("redact", "[redacted], [redacted]")
    assert (await gate.screen_input(ScreenInput("session", "main", "fix ollama", "user"))).outcome == "pass"


async def test_a_key_that_was_cut_short_is_of_no_use(grants):
    key = "sk-0123456789abcdefghijklmnopqrstuvwxyz"
    screening = await BuiltinGate(grants, Bounds(), [key]).screen_input(
        ScreenInput("s", "a", f"{key[:-2]} {key[2:]}", "tool")
    )
    assert screening.text == "[redacted]ghijklmnopqrstuvwx -0123456789abcdef[redacted]"


def test_half_of_a_dummy_key_is_not_taken_for_a_secret():
    assert Secrets.of_keys([f"sk-{'1' * 48}"]).redact(f"0b{'1' * 32}") == f"0b{'1' * 32}"
