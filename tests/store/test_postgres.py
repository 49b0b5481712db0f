"""Real servers that share a real PostgreSQL."""

import pytest

from support.agent import until
from support.model import call, say
from support.postgres import PASSWORD, store_table, unused_port


@pytest.fixture
def shared(rig, postgres, database):
    rig.configure(store_table(postgres.url(database)))
    return rig


def test_a_session_moves_between_processes_and_leaves_nothing_on_disk(shared):
    agent, session = shared.open()
    shared.turn(agent, session, say("first answer"), text="first\0question")
    other = shared.reopen(session)
    assert other.text() == "first answer"
    shared.turn(other, session, say("second answer"))
    shared.turn(agent, session)
    assert "second answer" in shared.last.text
    assert not (shared.home / "store").exists()


def test_of_two_that_race_for_a_session_one_writes_until_it_is_killed(shared):
    first, session = shared.open()
    agents, gate = [first, shared.reopen(session)], shared.gate()
    shared.steps = [gate.then(say("never heard"))]
    prompts = [agent.prompt(session, f"from {n}") for n, agent in enumerate(agents)]
    gate.wait()
    [loser] = until(lambda: [n for n, prompt in enumerate(prompts) if prompt.done()])
    assert prompts[loser].exception().reason == "session_busy"

    agents[1 - loser].kill()
    until(lambda: agents[loser].prompt(session, "taken over").exception() is None)
    assert f"from {1 - loser}" in shared.last.text
    assert f"from {loser}" not in shared.last.text


def test_a_turn_outlasts_a_crash_of_the_database(rig, private_postgres):
    rig.configure(store_table(private_postgres.url(private_postgres.new_database())))
    (agent, session), gate = rig.open("full"), rig.gate()
    running = rig.begin(agent, session, gate.then(call("shell", command="echo ran >> runs")), say("survived"))
    gate.wait()
    private_postgres.crash()
    gate.open()
    private_postgres.start()
    assert running.result()["stopReason"] == "end_turn"
    assert (rig.work / "runs").read_text() == "ran\n"
    other = rig.reopen(session)
    assert (other.text("user_message_chunk"), other.text(), len(other.statuses())) == ("go", "survived", 1)


def test_many_sessions_at_work_share_one_connection(shared, postgres, database):
    agent, gate = shared.editor(), shared.gate()
    shared.otherwise = gate.then(say("done"))
    sessions = [agent.ask("session/new", cwd=str(shared.work), mcpServers=[])["sessionId"] for _ in range(12)]
    prompts = [agent.prompt(session) for session in sessions]
    until(lambda: len(shared.model.requests) == len(sessions))
    ours = f"datname = '{database}' AND usename = 'agent'"  # autovacuum visits too
    assert postgres.execute("postgres", f"SELECT count(*) FROM pg_stat_activity WHERE {ours}") == [(1,)]
    gate.open()
    assert all(prompt.result()["stopReason"] == "end_turn" for prompt in prompts)


def test_a_store_from_a_later_release_is_refused(shared, postgres, database):
    shared.open()[0].close()
    postgres.execute(database, "UPDATE acp_server.format SET version = 99")
    assert "upgrade acp-server" in shared.editor().refusal("session/list").message
    assert postgres.execute(database, "SELECT version FROM acp_server.format") == [(99,)]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://agent:hunter2hunter2@127.0.0.1:{closed}/db", "Check that PostgreSQL is running"),
        ("postgresql://agent:hunter2hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://agent:hunter2%zz@127.0.0.1:{port}/db", "percent-encode"),
        ("postgresql://agent:x@hunter2@127.0.0.1:{port}/db", "percent-encode"),
        ("postgresql://127.0.0.1:1/hunter2@127.0.0.1:{port}/db", "percent-encode"),
        ("mysql://agent:hunter2hunter2@127.0.0.1:{port}/db", "must start with postgresql://"),
    ],
)
def test_a_store_that_cannot_be_reached_is_explained_without_its_password(rig, postgres, url, cause):
    rig.configure(store_table(url.format(closed=unused_port(), port=postgres.port)))
    agent = rig.editor()
    message = agent.refusal("session/list").message
    assert cause in message
    assert "hunter2" not in message + agent.stderr + rig.command("config").stdout


def test_a_database_that_is_not_unicode_is_refused(rig, postgres, database):
    options = "OWNER agent ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
    postgres.execute("postgres", f"CREATE DATABASE {database}_latin {options}")
    rig.configure(store_table(postgres.url(f"{database}_latin")))
    assert "--encoding UTF8" in rig.command("sessions").stderr


def test_a_migration_gives_way_to_a_backup(shared, postgres, database):
    shared.open()[0].close()
    postgres.execute(database, "ALTER TABLE acp_server.sessions DROP place; UPDATE acp_server.format SET version = 1")
    with pytest.importorskip("psycopg").connect(postgres.url(database)) as backup:
        backup.execute("LOCK acp_server.sessions IN ACCESS SHARE MODE")
        assert "perhaps a backup" in shared.command("sessions").stderr
    assert "ses_" in shared.command("sessions").stdout


def test_a_user_who_may_not_create_the_schema_is_told(rig, postgres):
    rig.configure(store_table(postgres.url("postgres")))
    assert "may create and use the schema acp_server" in rig.command("sessions").stderr


def test_a_missing_extra_is_named(rig):
    rig.file("without/psycopg.py", "raise ModuleNotFoundError(\"No module named 'psycopg'\")")
    rig.env["PYTHONPATH"] = str(rig.work / "without")
    rig.turn(*rig.open())
    rig.configure(store_table(f"postgresql://127.0.0.1:{unused_port()}/db"))
    assert "pip install '.[postgres]'" in rig.editor().refusal("session/list").message


def test_the_password_reaches_neither_commands_nor_the_model(shared, postgres, database):
    shared.env |= {"PGPASSWORD": PASSWORD, "DATABASE_URL": postgres.url(database)}
    command = f"env > seen; cat {shared.home}/config.toml"
    [result] = shared.turn(*shared.open("full"), call("shell", command=command))
    assert "postgresql://agent:" in result
    assert PASSWORD[-10:] not in result + (shared.work / "seen").read_text()
