"""Nothing crosses tenants, on either store, even by a known id."""

import re

import pytest

from support.host import Host
from support.model import call, say
from support.postgres import store_table


@pytest.fixture
def tenant(rig, store_url):
    rig.configure(f"[memory]\nenabled = true\n{store_table(store_url)}")

    def connect(name):
        host = rig.spawn(kind=Host)
        host.ask("initialize", sdkVersion=1, tenant=name)
        return host, host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]

    return connect


def test_another_tenants_ids_are_as_unknown_as_made_up_ones(rig, tenant):
    (owner, session), (stranger, own) = tenant("red"), tenant("blue")
    owner.turn(session)
    child = owner.delegate(session)
    owner.ask("subagent/wait", subagentId=child)
    before = owner.log(session), owner.log(child)

    assert [each["sessionId"] for each in stranger.ask("session/list")["sessions"]] == [own]
    for known in (session, child):
        for method in (
            "session/resume",
            "session/fork",
            "session/events",
            "subagent/list",
            "turn/start",
            "turn/inject",
        ):
            assert stranger.refusal(method, sessionId=known, input="hi").reason == "unknown_session"
        stranger.ask("session/delete", sessionId=known)
    for method in ("wait", "send", "resume", "cancel"):
        assert stranger.refusal(f"subagent/{method}", subagentId=child, input="hi").reason == "unknown_session"

    editor = rig.spawn("--tenant", "blue")
    editor.initialize()
    assert [each["sessionId"] for each in editor.ask("_session/list")["sessions"]] == [own]
    assert (
        "does not exist" in editor.refusal("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[]).message
    )
    for action in ("show", "export", "delete"):
        assert "does not exist" in rig.command("sessions", action, session, "--tenant", "blue").stderr
    assert (owner.log(session), owner.log(child)) == before


def test_memory_experience_and_artifacts_stay_with_their_tenant(rig, tenant):
    owner, session = tenant("red")
    rig.steps = [call("remember", text="The launch codename is heron"), say("The launch slipped to Thursday")]
    owner.turn(session, "plan the launch")
    output = owner.ask("tool/call", sessionId=session, name="shell", arguments={"command": "seq 100000"})["output"]
    [artifact] = re.findall(r'read_artifact\(id="(\w+)"', output)

    def can_read(host, session):
        return host.ask("tool/call", sessionId=session, name="read_artifact", arguments={"id": artifact})["success"]

    stranger, own = tenant("blue")
    assert (can_read(owner, session), can_read(stranger, own)) == (True, False)
    stranger.turn(own, "when is the launch")
    assert not re.search("heron|Thursday", rig.last.text)
    owner.turn(owner.ask("session/create", cwd=str(rig.work))["sessionId"], "when is the launch")
    assert "heron" in rig.last.text
    assert "Thursday" in rig.last.text


def test_the_flag_cannot_be_overridden_over_the_wire(rig, tenant):
    _, session = tenant("red")
    host = rig.spawn("--tenant", "blue", kind=Host)
    assert host.refusal("initialize", sdkVersion=1, tenant="red").reason == "tenant_fixed"
    host.ask("initialize", sdkVersion=1)
    host.refusal("initialize", sdkVersion=1, tenant="red")
    assert host.refusal("session/resume", sessionId=session, tenant="red").reason == "unknown_session"
