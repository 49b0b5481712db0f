"""The real client of the DeepSeek Harness SDK, driving the real process."""

import os

import pytest
from deepseek_harness import DeepSeekHarness
from deepseek_harness.errors import JsonRpcError

from support.agent import PATIENCE, SERVER
from support.model import Reply, call, say
from support.rig import KEY


@pytest.fixture
def harness(rig, monkeypatch):
    for name in list(os.environ):  # the client passes all of ours on
        monkeypatch.delenv(name)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)

    def start(**options):
        places = {"dsh_bin": SERVER, "dsh_home": str(rig.root), "cwd": str(rig.work)}
        return rig.stack.enter_context(DeepSeekHarness(**places, request_timeout_seconds=PATIENCE, **options))

    return start


def data_of(result, kind):
    return [event["data"] for event in result.events if event["type"] == kind]


def test_the_default_provider_is_deepseek(rig, harness):
    rig.file("a.txt", "heron")
    rig.steps = [Reply(["looking"], [("read_file", {"path": "a.txt"})]), Reply(["a ", "bird"], thought="hmm")]
    result = harness(base_url=rig.model.url, api_key=KEY, reasoning_effort="max", max_tokens=77).run("what is it?")
    assert (result.final_response, result.finish_reason) == ("a bird", "completed")
    assert (rig.last.body["model"], rig.last.body["max_tokens"]) == ("deepseek-v4-flash", 77)
    assert [event["type"] for event in result.events] == [
        *("agent/inbox/spliced", "turn/start", "user/message", "assistant/message"),
        *("tool/call", "tool/result", "assistant/message", "turn/end"),
    ]
    assert "heron" in data_of(result, "tool/result")[0]["message"]["content"][0]["text"]


def test_without_a_deepseek_key_the_default_is_the_configured_model(rig, harness):
    assert harness().run("hi").final_response == "all done"
    assert rig.last.body["model"] == "test"


def test_a_session_goes_on_and_is_resumed_with_the_new_clients_model(rig, harness):
    first = harness(provider="lab", model="one")
    first.run("remember heron", session_id="mine")
    first.run("and egret", session_id="mine")
    first.close()
    second = harness(provider="lab", model="two")
    with pytest.raises(JsonRpcError, match="does not exist"):
        second.resume_session("another")
    assert second.resume_session("mine").run("which?").final_response == "all done"
    assert rig.last.body["model"] == "two"
    assert "heron" in rig.last.text
    assert "egret" in rig.last.text


def test_a_session_whose_directory_is_gone_moves_to_the_clients(rig, harness):
    first = harness()
    first.run("hi", session_id="mine")
    first.close()
    rig.work = rig.work.rename(rig.root / "moved")
    rig.file("a.txt", "heron")
    rig.steps = [call("read_file", path="a.txt")]
    harness().resume_session("mine").run("read it")
    assert rig.last.results() == ["1\theron"]


def test_a_subagents_events_are_the_runs_but_its_words_are_not_the_answer(rig, harness):
    rig.steps = [call("subagent", prompt="look"), say("child's words"), say("parent's words")]
    result = harness().run("go")
    assert result.final_response == "parent's words"
    started, finished = (each.payload for each in result.notifications if each.method.startswith("subagent."))
    assert started["parentSessionId"] == result.session_id
    assert (finished["status"], finished["lastAssistantMessage"][0]["text"]) == ("ok", "child's words")
    assert any(each.payload.get("sessionId") == started["childSessionId"] for each in result.notifications)


def test_what_needs_approval_is_denied_unless_a_profile_sets_the_mode(rig, harness):
    rig.configure('[profiles.editing]\nmode = "edit"\n')
    for profile, denied in (("sdk", True), ("editing", False)):
        rig.steps = [call("write_file", path="a.txt", content="x")]
        [result] = data_of(harness(profile=profile).run("go"), "tool/result")
        assert result["message"]["isError"] == denied != (rig.work / "a.txt").exists()


def test_a_turn_that_does_not_complete_says_why(rig, harness):
    rig.steps = [Reply(["no such model"], status=404), Reply(["cut"], stop="max_tokens")]
    session = harness().start_session()
    failed = session.run("go")
    assert failed.finish_reason == "error"
    assert "no such model" in data_of(failed, "turn/end")[0]["reason"]["error"]["message"]
    assert session.run("again").finish_reason == "max-tokens"
    with pytest.raises(JsonRpcError, match="empty"):
        session.run(" ")


def test_a_directory_can_be_chosen_only_for_a_new_session(rig, harness):
    inner = rig.file("inner/a.txt", "heron").parent
    session = harness().start_session()
    assert session.get_working_directory() == str(rig.work)
    with pytest.raises(JsonRpcError, match="not a directory"):
        session.set_working_directory("nowhere")
    assert session.set_working_directory("inner") == session.get_working_directory() == str(inner)
    rig.steps = [call("read_file", path="a.txt")]
    session.run("go")
    assert "heron" in rig.last.results()[0]
    with pytest.raises(JsonRpcError, match="only for a new session"):
        session.set_working_directory("..")


@pytest.mark.parametrize("options", [{"provider": "nobody"}, {"reasoning_effort": "nobody"}])
def test_what_cannot_be_served_is_refused_at_the_start(harness, options):
    with pytest.raises(JsonRpcError, match="'nobody'; there are"):
        harness(**options)
