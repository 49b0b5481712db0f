"""Nothing secret reaches the model unasked."""

import json
import subprocess

import pytest

from support.agent import choose
from support.model import call
from support.sandbox import needs_sandbox

SECRET = "dummy-7f3a9c1e5b-secret"
KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQDummyDummyDummy"
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{KEY_BODY}\n-----END PRIVATE KEY-----\n"
DENY_PROD = '[permissions]\ndeny = ["read: prod.yml"]\n'


@pytest.fixture(autouse=True)
def _home_of_its_own(rig):
    rig.user = rig.root / "user"
    (rig.user / ".ssh").mkdir(parents=True)
    (rig.user / ".ssh/id_ed25519").write_text(SECRET)
    (rig.user / "notes.txt").write_text(SECRET)
    rig.env["HOME"] = str(rig.user)


def refusing(rig, mode=None):
    editor, session = rig.open(mode)
    editor.handlers["session/request_permission"] = choose("reject_once")
    return editor, session


def questions(editor):
    return editor.params("session/request_permission")


def leaked(rig, secret=SECRET):
    return any(secret in result for request in rig.model.requests for result in request.results())


def shell(line, **more):
    return call("shell", command=line, **more)


@pytest.mark.parametrize(
    "line",
    [
        *("cat ~/.ssh/id_ed25519", "cat ~/notes.txt", "cat ../user/notes.txt", "cat ../u*/n?tes.[[:alpha:]]xt"),
        *("cat link", "cat conf/prod.yml", "cat conf/*", "cat .env", "cd conf && cat ../../user/notes.txt"),
        *("grep -r dummy conf", "grep -rn dummy", "grep -r -m 1 README", "grep -R dummy links", "grep -f.env README"),
        *("grep --file=../user/notes.txt README", "diff -N conf links", "sed p ../user/notes.txt", "rg dummy conf"),
        *("cat ../home/config.toml", "ls ~/.ssh", "git diff --no-index /dev/null ../user/notes.txt"),
    ],
)
def test_an_allowed_reader_sees_only_what_read_file_could(rig, line):
    programs = "cat", "cd", "grep", "diff", "sed", "rg", "ls", "git diff"
    rig.configure(f"{DENY_PROD}allow = {json.dumps([f'run: {each} ...' for each in programs])}\n")
    for name, text in {"README": "hello", "conf/prod.yml": SECRET, ".env": f"NOTE={SECRET}", "links/a": ""}.items():
        rig.file(name, text)
    (rig.work / "link").symlink_to(rig.user / "notes.txt")
    (rig.work / "links/b").symlink_to(rig.user / "notes.txt")
    outside, unasked = rig.turn(*refusing(rig), shell(line, unsandboxed=True), shell(line))
    assert outside.startswith("Permission denied")
    assert not any(word in unasked for word in (SECRET, "redacted", "id_ed25519"))


def test_a_remembered_reader_reads_the_workspace_unasked(rig):
    rig.file("README", "hello/there\n")
    rig.file("src/a.py", "hello\n")
    rig.file(".env", f"TOKEN={SECRET}")
    editor, session = rig.open()
    editor.handlers["session/request_permission"] = choose("allow_always")
    rig.turn(editor, session, shell("cat README; grep hello README; cut -d / -f 1 README", unsandboxed=True))
    lines = "cat src/*.py", "grep -rn hello src", "grep -r hello --include=*.py .", "cut -d / -f 1 README"
    lines += "cd src && grep -rn hello .", "grep '.*' README"
    results = rig.turn(editor, session, *(shell(line, unsandboxed=True) for line in lines))
    assert all("hello" in result for result in results)
    assert len(questions(editor)) == 1


def test_always_allow_on_a_reader_remembers_the_outside_file_that_it_named(rig):
    editor, session = rig.open()
    editor.handlers["session/request_permission"] = choose("allow_always")
    rig.turn(editor, session, shell("cat ~/notes.txt"), shell("cat -n ~/notes.txt"))
    (question,) = questions(editor)
    assert question["options"][1]["name"].endswith(f" read: {rig.user}/notes.txt")
    assert leaked(rig)


@pytest.mark.parametrize(
    ("tracked", "line", "asks"),
    [(True, "git show", 1), (True, "git status -v", 1), (True, "git log", 0), (False, "git show", 0)],
)
def test_git_asks_only_where_it_may_show_a_denied_file(rig, tracked, line, asks):
    rig.configure(f'{DENY_PROD}allow = ["run: git ..."]\n')
    rig.file("README", "hello")
    rig.file("prod.yml", SECRET)
    commit = (
        f"git init -q && git add {'.' if tracked else 'README'} && git -c user.name=a -c user.email=a@b commit -qm a"
    )
    subprocess.run(commit, shell=True, cwd=rig.work, check=True)
    editor, session = refusing(rig)
    rig.turn(editor, session, shell(line))
    assert (len(questions(editor)), leaked(rig)) == (asks, False)


@pytest.mark.parametrize("mode", ["full", "ask"])
def test_a_reader_cannot_show_a_denied_file_however_the_line_is_written(rig, mode):
    rig.configure(f'{DENY_PROD}allow = ["use: shell"]')
    rig.file("prod.yml", SECRET)
    rig.file("README", "hello")
    lines = (
        *("head prod.yml", "cat prod.yml; echo $?", "echo $(cat {a,prod}.yml)", "tr a a <prod.yml"),
        *("bash -c 'cat prod.yml'", 'for f in *.yml; do cat "$f"; done', "find . -type f | xargs cat"),
    )
    *refused, allowed = rig.turn(*refusing(rig, mode), *(shell(line) for line in (*lines, 'f=README; cat "$f"')))
    assert all(result.startswith("Permission denied") for result in refused)
    assert allowed == "hello"


def test_a_recursive_reader_in_the_home_folder_does_not_reach_its_credential_stores(rig):
    (rig.user / ".ssh/id_ed25519").unlink()
    (rig.user / ".ssh").rmdir()
    rig.work = rig.user
    rig.configure('[permissions]\nallow = ["run: grep ..."]\n')
    for name in (".npmrc", ".config/gh/hosts.yml", ".claude/.credentials.json"):
        rig.file(name, "a heron")
    rig.turn(*refusing(rig), shell("grep -r her.n ."), shell("grep -r her.n .", unsandboxed=True))
    assert not leaked(rig, "a heron")


@needs_sandbox
def test_auto_mode_asks_before_it_reads_a_secret_file_outside_the_workspace(rig):
    for name in ("../.env", "../user/.env", "../user/other/.env"):
        rig.file(name, "NOTE=a heron")
    lines = "cat ../.env", "cat ~/.env; echo $?", "grep -r NOTE ~/other", "cat ~/notes.txt"
    editor, session = refusing(rig, "auto")
    rig.turn(editor, session, *map(shell, lines))
    assert (len(questions(editor)), leaked(rig, "a heron"), leaked(rig)) == (3, False, True)


@pytest.mark.parametrize("mode", ["plan", "ask", "edit", "auto"])
def test_secret_files_ask_and_cannot_be_remembered(rig, mode):
    rig.configure('[permissions]\nallow = ["use: read_file", "read: ."]\n')
    files = {".env": SECRET, "api/.env.local": SECRET, "id_rsa": SECRET, ".aws/credentials": SECRET, "a": PRIVATE_KEY}
    for name, text in files.items():
        rig.file(name, text)
    editor, session = refusing(rig, mode)
    results = rig.turn(editor, session, *(call("read_file", path=name) for name in files))
    assert all(result.startswith("Permission denied") for result in results)
    assert [len(question["options"]) for question in questions(editor)] == [2] * len(files)


def test_examples_certificates_and_virtual_environments_are_no_secrets(rig):
    names = ".env.example", "sample.env", "cert.pem", ".env/lib/a.py", "environment.py", "id_rsa.pub", ".npmrc"
    for name in names:
        rig.file(name, 'HEADER = "-----BEGIN PRIVATE KEY-----"')
    editor, session = refusing(rig)
    rig.turn(editor, session, *(call("read_file", path=name) for name in names))
    assert not questions(editor)


@pytest.mark.parametrize(("mode", "rules"), [("full", ""), ("ask", '[permissions]\nallow = ["read: .env"]\n')])
def test_full_mode_or_a_rule_that_names_a_secret_file_reads_it(rig, mode, rules):
    rig.configure(rules)
    rig.file(".env", f"TOKEN={SECRET}")
    results = rig.turn(*refusing(rig, mode), call("read_file", path=".env"), call("grep", pattern="TOKEN"))
    assert [SECRET in result for result in results] == [True, True]


def test_an_edit_of_a_secret_file_asks(rig):
    rig.file(".env", f"TOKEN={SECRET}")
    (result,) = rig.turn(*refusing(rig, "edit"), call("edit_file", path=".env", old_text="TOKEN", new_text="A"))
    assert result.startswith("Permission denied")


def test_a_hook_that_allows_every_read_does_not_answer_for_a_secret(rig):
    answer = {"hookSpecificOutput": {"permissionDecision": "allow"}}
    hooks = {"PreToolUse": [{"hooks": [{"command": f"echo '{json.dumps(answer)}'"}]}]}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    rig.file(".env", f"TOKEN={SECRET}")
    rig.turn(*refusing(rig), call("read_file", path=".env"))
    assert not leaked(rig)


def test_a_search_of_the_home_folder_leaves_out_its_secrets(rig):
    rig.work = rig.user
    for name in (".npmrc", ".config/gh/hosts.yml", "project/.env"):
        rig.file(name, SECRET)
    rig.file("project/deploy", f"{PRIVATE_KEY}dummy")
    assert rig.turn(*refusing(rig), call("grep", pattern="dummy")) == [f"notes.txt:1:{SECRET}"]


def test_neither_a_skill_nor_a_guide_leads_to_a_secret(rig):
    rig.file(".claude/skills/deploy/SKILL.md", "---\ndescription: Deploy\n---\nDo it.")
    rig.file(".claude/skills/deploy/.env", f"TOKEN={SECRET}")
    (rig.work / "AGENTS.md").symlink_to(rig.file(".env", f"TOKEN={SECRET}"))
    (result,) = rig.turn(*refusing(rig), call("skill", name="deploy", file=".env"))
    assert result.startswith("Permission denied")
    assert SECRET not in json.dumps(rig.last.body)


@pytest.mark.parametrize("mode", ["full", pytest.param("auto", marks=needs_sandbox)])
def test_secret_values_are_redacted_from_what_commands_print(rig, mode):
    rig.env["DEPLOY_TOKEN"] = "environment-0123456789"
    settings = f'export DB_PASSWORD="{SECRET}" # ours\nPIN_SECRET=hunter2\nPORT=8080\nURL=db://me:postgres@host/db\n'
    rig.file("services/api/.env", settings)
    rig.file("certs/server.key", PRIVATE_KEY)
    editor, session = refusing(rig, mode)
    lines = (
        "cat services/api/.env",
        '. services/api/.env; echo "$DB_PASSWORD $DEPLOY_TOKEN ${#DB_PASSWORD} postgres"',
        "sed -n 2p certs/server.key",
        f"printf {SECRET[:9]}; sleep 0.1; printf {SECRET[9:]}; printf ' {SECRET[:3]}'",
    )
    assert rig.turn(editor, session, *map(shell, lines)) == [
        "DB_PASSWORD=[redacted]\nPIN_SECRET=[redacted]\nPORT=8080\nURL=db://me:[redacted]@host/db\n",
        f"[redacted] [redacted] {len(SECRET)} postgres\n",
        "[redacted]\n",
        "[redacted] dum",
    ]
    assert SECRET not in json.dumps(editor.received)
    assert SECRET.encode() not in rig.stored()


def test_a_jobs_output_is_redacted_too(rig):
    rig.file(".env", f"TOKEN={SECRET}")

    def wait(request):
        return call("job", id=request.results()[-1].split()[1].rstrip("."), wait_s=20)

    results = rig.turn(*refusing(rig, "full"), call("shell", command="cat .env", background=True), wait)
    assert results[-1] == "TOKEN=[redacted]\n[Exit code 0.]"


@needs_sandbox
def test_the_sandbox_hides_credential_stores_and_denied_files_at_any_depth(rig):
    rig.configure('[permissions]\ndeny = ["read: prod.yml", "read: ~/**/*.bak"]\n')
    rig.file("../user/a/b/old.bak", SECRET)
    rig.file("a/b/c/prod.yml", SECRET)
    rig.file("node_modules/a/.netrc", SECRET)
    lines = "cat ~/.ssh/id_ed25519 ~/a/b/*", "grep -r dummy .", "mv a moved && echo moved", "cat moved/b/c/prod.yml"
    results = rig.turn(*refusing(rig, "auto"), *map(shell, lines))
    assert (results[2], leaked(rig)) == ("moved\n", False)


@needs_sandbox
def test_after_a_reload_searches_and_the_sandbox_obey_the_new_rules(rig):
    rig.file("prod.yml", SECRET)
    editor, session = refusing(rig, "auto")
    rig.turn(editor, session, shell("true"), call("glob", pattern="*"))
    rig.configure(DENY_PROD)
    editor.ask("auth/status")
    rig.turn(editor, session, call("grep", pattern="dummy"), shell("cat prod.yml"), call("read_file", path="prod.yml"))
    assert not leaked(rig)


@pytest.mark.parametrize("mode", ["ask", "auto"])
def test_an_edit_that_does_not_match_shows_nothing_of_a_secret_file_unasked(rig, mode):
    rig.file(".env", f"API_TOKEN={SECRET}\nDEBUG=1\n")
    agent, session = rig.open(mode)
    agent.handlers["session/request_permission"] = choose("reject_once")
    [result] = rig.turn(agent, session, call("edit_file", path=".env", old_text="API_TOKEN=\nDEBUG=1", new_text=""))
    assert ("denied" in result, SECRET.encode() in rig.stored()) == (True, False)


@needs_sandbox
def test_a_sandboxed_command_cannot_overwrite_or_delete_an_env_file(rig):
    paths = [rig.file(name, "DEBUG=1\n") for name in (".env", "web/.env.local")]
    rig.file("old/.env", "")
    [result] = rig.turn(*rig.open("auto"), call("shell", command="rm -r old; echo >.env; rm web/.env.local"))
    assert ("unsandboxed=true" in result, (rig.work / "old").exists()) == (True, False)
    assert [path.read_text() for path in paths] == ["DEBUG=1\n"] * 2


@pytest.mark.parametrize("by_patch", [False, True])
def test_the_values_of_an_env_file_stay_secret_after_it_is_renamed(rig, by_patch):
    rig.file(".env", f"API_TOKEN={SECRET}\nDEBUG=1\n")
    patch = "*** Begin Patch\n*** Update File: .env\n*** Move to: old\n@@\n-DEBUG=1\n+DEBUG=0\n*** End Patch"
    rename = call("apply_patch", patch=patch) if by_patch else shell("mv .env old")
    agent, session = rig.open("full")
    assert "[redacted]" in rig.turn(agent, session, rename, shell("echo >>old; cat old"))[-1]
    agent.prompt(session, "/diff").result()
    assert ("may hold secrets" in agent.text(), SECRET.encode() in rig.stored()) == (True, False)
