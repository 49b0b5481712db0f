"""What real editors need in order to show a session well, beyond what ACP's schema asks."""

import base64
import json
from importlib.util import find_spec

import pytest

from support.agent import choose, until
from support.model import Reply, call, say
from support.model_streams import chat_chunk

SHOWS_OUTPUT = {"terminal": True, "_meta": {"terminal_output": True}}  # as Zed says
PICTURE = {
    "type": "image",
    "mimeType": "image/png",
    "data": base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode(),
}


def metas(agent, key):
    return [
        each["_meta"][key] for each in agent.updates("tool_call", "tool_call_update") if key in each.get("_meta", {})
    ]


def terminal_text(agent):
    return "".join(each["data"] for each in metas(agent, "terminal_output"))


def load(rig, session, **capabilities):
    agent = rig.editor(**capabilities)
    agent.ask("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
    return agent


@pytest.mark.parametrize("mode", ["ask", "auto"])
def test_we_run_a_command_and_the_editor_shows_it_in_a_terminal_also_after_a_reload(rig, mode):
    agent, session = rig.open(mode, **SHOWS_OUTPUT)
    command = "echo one\necho two; exit 3"
    rig.turn(agent, session, call("shell", command=command))
    assert not agent.params("terminal/create")
    for client in agent, load(rig, session, **SHOWS_OUTPUT):
        ((info,), (ended,)) = metas(client, "terminal_info"), metas(client, "terminal_exit")
        assert client.heard("tool_call")["title"] == command
        assert terminal_text(client).startswith("one\ntwo\n")
        assert ended == {"terminal_id": info["terminal_id"], "exit_code": 3}
        assert client.updates("tool_call_update")[-1]["content"] == [
            {"type": "terminal", "terminalId": info["terminal_id"]}
        ]


def test_a_jobs_terminal_stays_open_after_its_call(rig):
    agent, session = rig.open("full", **SHOWS_OUTPUT)
    rig.turn(agent, session, call("shell", command="until [ -e go ]; do sleep 0.01; done; echo late", background=True))
    assert not metas(agent, "terminal_exit")
    rig.file("go", "")
    assert until(lambda: metas(agent, "terminal_exit"))[0]["exit_code"] == 0
    assert terminal_text(agent) == "late\n"


@pytest.mark.parametrize("capabilities", [{}, SHOWS_OUTPUT])
def test_a_cancel_keeps_a_commands_output_on_its_card(rig, capabilities):
    agent, session = rig.open("full", **capabilities)
    sleeper = rig.sleeper()
    running = rig.begin(agent, session, call("shell", command=f"echo got-$((6*7)); {sleeper.command}"))
    sleeper.wait()
    agent.notify("session/cancel", sessionId=session)
    running.result()
    shown = terminal_text(agent) or agent.updates("tool_call_update")[-1]["content"][0]["content"]["text"]
    assert shown.count("got-42") == 1
    assert "cancelled" in shown


def test_live_output_as_text_has_no_control_codes(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command=r"printf '10%%\r\033[2K\033[1mdone\033[0m\n'; sleep 0.2"))
    live = next(each for each in agent.updates("tool_call_update") if "content" in each and "status" not in each)
    assert live["content"][0]["content"]["text"] == "```\ndone\n```"


def test_the_commands_are_listed_again_once_the_editor_has_taken_in_a_load(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    later = load(rig, session)
    until(lambda: "available_commands_update" in json.dumps(later.received[-1]))


def test_titles_survive_markdown_and_a_search_shows_its_pattern(rig):
    rig.file("plain_name.py", "x\n")
    agent, session = rig.open("full")
    steps = call("write_file", path="new/__init__.py", content=""), call("read_file", path="plain_name.py")
    rig.turn(agent, session, *steps, call("glob", pattern="**/*.py"), call("grep", pattern="`List<int>"))
    marked, plain, found, searched = agent.updates("tool_call")
    assert (marked["title"], plain["title"]) == ("Write `new/__init__.py`", "Read plain_name.py")
    assert (found["title"], "locations" in found) == ("Find `**/*.py`", False)
    assert "`` `List<int> ``" in searched["title"]


def test_no_call_is_shown_as_thinking(rig):
    agent, session = rig.open("full")
    plan = call("update_plan", steps=[{"content": "Look", "status": "pending"}])
    rig.turn(agent, session, plan, call("subagent", prompt="Look"), say("Nothing there."))
    assert [each["kind"] for each in agent.updates("tool_call")] == ["other", "other"]


def test_advice_for_the_model_is_not_shown_to_the_user(rig):
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = choose("reject_once")
    steps = call("shell", command="touch a"), call("subagent", prompt="Look"), say("Nothing there.")
    results = "".join(rig.turn(agent, session, *steps))
    for client in agent, load(rig, session):
        shown = json.dumps(client.received)
        assert "rejected" in shown
        for advice in "Do not try it another way", "The above is its report":
            assert (advice in results, advice in shown) == (True, False)


@pytest.mark.parametrize(("name", "has_data"), [("zed", False), ("script", True)])
def test_zed_gets_a_failed_prompts_message_without_the_data_that_it_would_print(rig, name, has_data):
    agent = rig.spawn()
    agent.ask("initialize", protocolVersion=1, clientInfo={"name": name, "version": "1"})
    session = agent.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"]
    assert "not today" in str(rig.begin(agent, session, Reply(["not today"], status=400)).exception())
    (error,) = (message["error"] for message in agent.received if "error" in message)
    assert ("data" in error) == has_data


def test_an_editor_is_listed_no_empty_session_and_no_null_title(rig):
    agent, untitled = rig.open()
    agent.prompt(untitled, PICTURE).result()
    for _ in range(101):  # more than a page
        agent.ask("session/new", cwd=str(rig.work), mcpServers=[])
    (listed,) = agent.ask("session/list")["sessions"]
    assert (listed["sessionId"], "title" in listed) == (untitled, False)


def test_a_reply_that_starts_again_says_why(rig):
    agent, session = rig.open()
    rig.turn(agent, session, Reply(raw=[chat_chunk({"content": "The answer is"})], drop=True), say("The answer is 42."))
    before, reason, after = agent.text().split("\n\n")
    assert (before.startswith("The answer"), "Trying again" in reason, after) == (True, True, "The answer is 42.")


def test_a_replay_shows_that_a_turn_failed(rig):
    agent, session = rig.open()
    assert rig.begin(agent, session, Reply(["not today"], status=400)).exception()
    assert agent.text() == ""
    assert "not today" in load(rig, session).text()


@pytest.mark.parametrize(
    "typed",
    [
        "<command>\nls\n</command>",
        "\n<command>\nls",
        "[@ann](https://a.example) and [@bob](https://b.example)",
        '<attachment from="a">\nb\n</attachment>',
    ],
)
def test_a_replay_shows_text_as_it_was_typed(rig, typed):
    agent, session = rig.open()
    link = {"type": "resource_link", "uri": rig.file("a.py", "").as_uri(), "name": "a.py"}
    agent.prompt(session, link, typed).result()
    replayed = [each["content"] for each in load(rig, session).updates("user_message_chunk")]
    assert replayed == [link, {"type": "text", "text": typed}]


def test_the_picker_offers_a_local_model_only_with_its_extra(rig):
    options = rig.editor().ask("session/new", cwd=str(rig.work), mcpServers=[])["configOptions"]
    assert ('"local/' in json.dumps(options)) == bool(find_spec("xllamacpp"))
