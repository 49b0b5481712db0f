"""The user's allow and deny rules, from the settings file on."""

from support.model import call


def test_an_allowed_command_does_not_ask(rig):
    rig.configure('[permissions]\nallow = ["run: touch ..."]\n')
    agent, session = rig.open()
    rig.turn(agent, session, call("shell", command="touch a"))
    assert ((rig.work / "a").exists(), agent.params("session/request_permission")) == (True, [])


def test_denials_hold_in_full_mode(rig):
    rig.configure('[permissions]\ndeny = ["run: touch ...", "read: .env"]\n')
    rig.file(".env", "TOKEN=1\n")
    agent, session = rig.open("full")
    steps = call("shell", command="ls && touch a"), call("read_file", path=".env"), call("grep", pattern="TOKEN")
    command, read, search = rig.turn(agent, session, *steps)
    assert "`run: touch ...` forbids" in command
    assert "`read: .env` forbids" in read
    assert (search, (rig.work / "a").exists()) == ("No matches.", False)


def test_a_path_may_be_in_quotes(rig):
    rig.configure("""[permissions]\ndeny = ['read: "Smith, Jo"']""")
    rig.file("Smith, Jo/notes", "private")
    assert "forbids" in rig.turn(*rig.open("full"), call("read_file", path="Smith, Jo/notes"))[0]


def test_a_faulty_rule_is_named(rig):
    rig.configure('[permissions]\ndeny = ["Bash(rm)"]\n')
    finished = rig.command("run", "hi")
    assert finished.returncode
    assert "Bash(rm)" in finished.stderr
