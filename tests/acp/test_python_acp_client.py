"""The main job, driven by a client that we did not write."""

import sys

import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

import acp
from support.agent import SERVER
from support.model import Reply, call, say
from support.rig import APIS


class Client:
    def __init__(self):
        self.updates, self.asked = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.kind)
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=options[0].option_id))

    def text(self, kind):
        return "".join(update.content.text for update in self.updates if update.session_update == kind)


@pytest.mark.anyio
@pytest.mark.parametrize("api", APIS)
async def test_a_fix_is_made_and_the_session_survives_sigkill(rig, api):
    rig.configure(api=api)
    source = rig.file("add.py", "def add(a, b):\n    return a - b\n")
    tests = f"{sys.executable} -B -c 'from add import add; assert add(2, 2) == 4; print(\"passed\")'"
    rig.steps = [
        Reply(calls=[("read_file", {"path": "add.py"}), ("grep", {"pattern": "return"})], thought="Look first."),
        call("edit_file", path="add.py", old_text="a - b", new_text="a + b"),
        call("shell", command=tests),
        Reply(["It is ", "fixed."]),
        say("Still here."),
    ]
    first, second = Client(), Client()
    async with acp.spawn_agent_process(first, SERVER, env=rig.env) as (agent, process):
        await agent.initialize(protocol_version=1)
        session = (await agent.new_session(cwd=str(rig.work), mcp_servers=[])).session_id
        assert (
            await agent.prompt(session_id=session, prompt=[TextContentBlock(text="Fix add")])
        ).stop_reason == "end_turn"
        process.kill()
    assert "a + b" in source.read_text()
    assert first.asked == ["edit", "execute"]
    assert (first.text("agent_thought_chunk"), first.text("agent_message_chunk")) == ("Look first.", "It is fixed.")

    async with acp.spawn_agent_process(second, SERVER, env=rig.env) as (agent, _):
        await agent.initialize(protocol_version=1)
        assert [each.title for each in (await agent.list_sessions()).sessions] == ["Fix add"]
        await agent.load_session(session_id=session, cwd=str(rig.work), mcp_servers=[])
        await agent.prompt(session_id=session, prompt=[TextContentBlock(text="And now?")])
    assert second.text("user_message_chunk") == "Fix add"
    assert second.text("agent_message_chunk") == "It is fixed.Still here."
    assert "passed" in rig.last.results()[-1]
