"""`acp-server sessions`."""

import json
import subprocess

import pytest

from support.agent import SERVER, until
from support.host import Host
from support.model import call, say
from support.postgres import store_table


def connect(rig, *flags):
    host = rig.spawn(*flags, kind=Host)
    host.ask("initialize", sdkVersion=1)
    return host


def sessions(rig, *arguments, **options):
    done = rig.command("sessions", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(rig, *arguments):
    done = rig.command("sessions", *arguments)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def populate(rig, host):
    """A fork with an artifact from its source, which is then deleted, a forked subagent and a waiting message."""
    source = host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]
    rig.steps = [call("shell", command="seq 100000"), say("counted")]
    host.turn(source, "count for me")
    session = host.ask("session/fork", sessionId=source)["sessionId"]
    host.ask("session/delete", sessionId=source)
    child = host.delegate(session, provider="fork")
    host.ask("subagent/wait", subagentId=child)
    host.ask("turn/inject", sessionId=session, input="still waiting")
    return session, child


def test_it_lists_shows_and_deletes(rig):
    assert sessions(rig) == ""
    agent, session = rig.open("full")
    hostile = "\x1b]0;owned\x07[bold]plain\n2030-01-01T00:00:00Z  User"
    rig.turn(agent, session, call("shell", command="seq 30"), say(hostile), text="paint \x1b[31m red")

    [line] = sessions(rig).splitlines()
    assert line.startswith(session)
    assert line.endswith(f"{rig.work}  paint \\x1b[31m red")
    assert json.loads(sessions(rig, "list", "--json", "--cwd", "."))["sessionId"] == session
    assert sessions(rig, "--cwd", "..", "list") == ""

    shown = sessions(rig, "show", session)
    assert "seq 30 (success)\n    1\n    2\n" in shown
    assert "Agent\n    \\x1b]0;owned\\x07[bold]plain\n    2030" in shown
    assert "\x1b" not in shown

    assert "'nothing' does not exist" in refusal(rig, "delete", session, "nothing")
    sessions(rig, "delete", session)
    assert b"paint" not in rig.stored()


def test_an_export_imports_whole_and_never_over_a_session(rig, store_url):
    rig.configure(store_table(store_url))
    host = connect(rig)
    session, child = populate(rig, host)
    sessions(rig, "export", session, "saved.jsonl")
    saved = (rig.work / "saved.jsonl").read_text()
    assert saved.count('"text":"count for me"') == 1, "the subagent shares it"
    assert "already exists" in refusal(rig, "import", "saved.jsonl")
    assert "saved.jsonl exists" in refusal(rig, "export", session, "saved.jsonl")
    assert "is a subagent" in refusal(rig, "export", child)

    as_notepad_saves = "\ufeff" + saved.replace("\n", " \r\n") + "\r\n"
    assert sessions(rig, "import", "--tenant", "other", input=as_notepad_saves, stdin=None).strip() == session
    records = [line for line in saved.splitlines() if json.loads(line)["type"] not in ("session", "end")]
    again = sessions(rig, "export", session, "--tenant", "other").splitlines()
    assert [line for line in again if line in records] == records
    other = connect(rig, "--tenant", "other")
    assert other.ask("session/list") == host.ask("session/list")
    assert other.log(child)[: len(host.log(child))] == host.log(child)
    other.ask("session/resume", sessionId=session)
    [artifact] = [line["name"] for line in map(json.loads, saved.splitlines()) if line["type"] == "artifact"]
    rig.steps = [call("read_artifact", id=artifact)]
    other.turn(session)
    assert "still waiting" in rig.last.text
    assert rig.last.results()[-1].startswith("1\n2\n")


def test_a_damaged_export_is_refused_whole_by_its_line(rig):
    session, _ = populate(rig, connect(rig))
    lines = sessions(rig, "export", session).encode().splitlines()
    sessions(rig, "delete", session)

    def number(text):
        return next(n for n, line in enumerate(lines, 1) if text in line)

    def edited(text, new):
        at = number(text)
        return at, [*lines[: at - 1], *([lines[at - 1].replace(text, new)] if new else []), *lines[at:]]

    for (at, damaged), why in [
        ((1, []), "stops before the end"),
        ((len(lines), lines[:-1]), "stops before the end"),
        ((5, [*lines[:4], lines[4][:-9]]), "truncated"),
        ((len(lines) + 1, lines * 2), "more after the end"),
        (edited(b'"format":', b'"format":99'), "upgrade acp-server"),
        (edited(b'"TurnStarted"', None), "was expected"),
        (edited(b'"TurnStarted"', b'"TurnBegun"'), "TurnBegun"),
        (edited(b'"CallClosed"', b'"CallClosed","x":"\xff","outcome":7'), "Expected"),
        (edited(b'"SubagentStarted"', b'"SubagentFinished","stopReason":"error","text":""'), "does not follow"),
        ((len(lines) - 1, edited(b'"type":"artifact"', None)[1]), "lines before this one"),
    ]:
        rig.file("damaged.jsonl", b"\n".join(damaged))
        said = refusal(rig, "import", "damaged.jsonl")
        assert f"damaged.jsonl, line {at}: " in said
        assert why in said
    assert sessions(rig) == ""
    assert b"count for me" not in rig.stored()


def test_an_import_under_way_blocks_nobody_and_a_killed_one_leaves_nothing(rig):
    host = connect(rig)
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    *lines, _ = sessions(rig, "export", session).replace(session, "ses_imported").splitlines()
    note = {"type": "Noted", "text": "half imported " * 50}
    lines += [json.dumps({"type": "event", "seq": seq, "at": 1, "event": note}) for seq in range(2, 3000)]
    with subprocess.Popen([SERVER, "sessions", "import"], env=rig.env, stdin=subprocess.PIPE) as importer:
        importer.stdin.write("\n".join(lines).encode())
        importer.stdin.flush()
        until(lambda: b"half imported" in rig.stored())
        assert host.turn(session)["stopReason"] == "completed"
        assert [each["sessionId"] for each in host.ask("session/list")["sessions"]] == [session]
        importer.kill()
    sessions(rig, "delete", session)
    assert b"half imported" not in rig.stored()


def test_copy_picks_up_what_was_added_and_overwrites_nothing(rig, postgres, database):
    url, memory = postgres.url(database), "[memory]\nenabled = true\n"
    rig.configure(memory)
    local = connect(rig)
    session, _ = populate(rig, local)
    assert "2 new, 0 extended, 0 unchanged" in sessions(rig, "copy", "--to", url)
    rig.steps = [call("remember", text="The launch codename is heron")]
    local.turn(session)
    exported = sessions(rig, "export", session)

    rig.configure(memory + store_table(url))
    assert "0 new, 1 extended, 1 unchanged" in sessions(rig, "copy", "--from", "local")
    assert sessions(rig, "export", session) == exported
    remote = connect(rig)
    remote.turn(remote.ask("session/create", cwd=str(rig.work))["sessionId"], "what is the codename")
    assert "heron" in rig.last.text

    remote.ask("session/resume", sessionId=session)
    remote.turn(session, "only in the copy")
    assert "0 new, 0 extended, 2 unchanged" in sessions(rig, "copy", "--from", "local")
    exported, rig.steps = sessions(rig, "export", session), [call("subagent", prompt="only in the original")]
    local.turn(session)
    assert f"{session} was not copied: the target has a session" in refusal(rig, "copy", "--from", "local")
    assert sessions(rig, "export", session) == exported


def test_a_fork_that_is_copied_again_without_its_source_leaves_nothing_when_deleted(rig, postgres, database):
    url, local = postgres.url(database), connect(rig)
    source, _ = populate(rig, local)
    fork = local.ask("session/fork", sessionId=source)["sessionId"]
    sessions(rig, "copy", "--to", url)
    local.ask("session/delete", sessionId=source)
    local.turn(fork)
    sessions(rig, "copy", "--to", url)
    count = "SELECT count(*) FROM acp_server.artifacts"
    assert postgres.execute(database, count) == [(1,)]
    rig.configure(store_table(url))
    sessions(rig, "delete", source, fork)
    assert postgres.execute(database, count) == [(0,)]


def test_copy_notices_a_target_that_keeps_something_else(rig, postgres, database):
    url = postgres.url(database)
    sessions(rig, "copy", "--from", url)
    postgres.execute(
        database,
        """CREATE FUNCTION spoil() RETURNS trigger AS 'BEGIN NEW.at = 0; RETURN NEW; END' LANGUAGE plpgsql;
        CREATE TRIGGER spoil BEFORE INSERT ON acp_server.events FOR EACH ROW EXECUTE FUNCTION spoil()""",
    )
    rig.open()
    assert "is not what was written" in refusal(rig, "copy", "--to", url)


@pytest.mark.parametrize(
    ("arguments", "why"), [(["copy", "--to", "local"], "--from or --to"), (["import", "absent"], "absent")]
)
def test_wrong_usage_is_explained(rig, arguments, why):
    assert why in refusal(rig, *arguments)


def test_a_session_that_is_restored_from_its_export_is_loaded_and_forked_as_it_is_now(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="a heron")
    exported = rig.command("sessions", "export", session).stdout
    rig.turn(agent, session, text="an egret")
    rig.command("sessions", "delete", session)
    rig.command("sessions", "import", "-", stdin=None, input=exported)
    about = {"sessionId": session, "cwd": str(rig.work), "mcpServers": []}
    fork = agent.ask("session/fork", **about)["sessionId"]
    agent.ask("session/load", **about)
    for each in fork, session:
        rig.turn(agent, each)
        assert ("heron" in rig.last.text, "egret" in rig.last.text) == (True, False)


def test_an_export_during_which_a_child_is_forked_can_be_imported(rig):
    host = connect(rig)
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    host.turn(session, "more than a pipe holds " * 20_000)
    with subprocess.Popen([SERVER, "sessions", "export", session], env=rig.env, stdout=subprocess.PIPE) as export:
        start = export.stdout.read(1000)
        host.turn(session)
        host.ask("subagent/wait", subagentId=host.delegate(session, provider="fork"))
        exported = (start + export.stdout.read()).decode()
    assert sessions(rig, "import", "-", "--tenant", "other", stdin=None, input=exported) == f"{session}\n"
