"""Sessions driven by the protocol's own SDKs. The Python one drives v1 in `e2e/test_official_client.py`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from acp.experimental import v2
from acp.experimental.v2 import schema
from acp.transports import spawn_stdio_transport

from support.agent import PATIENCE, SERVER
from support.model import Reply, call, say

NODE_PACKAGES = Path(sys.prefix, "node")


@pytest.fixture(autouse=True)
def a_turn_with_everything(rig):
    rig.steps = [
        call("update_plan", steps=[{"content": "write", "status": "in_progress"}]),
        call("write_file", path="a.txt", content="new\n"),
        call("subagent", prompt="Check it"),
        call("shell", command="cat <a.txt"),
        say("Checked."),
        Reply(["It is ", "written."], thought="Done."),
    ]


class Client:
    def __init__(self):
        self.updates, self.asked, self.idle = [], [], anyio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        if update.session_update == "state_update" and update.state == "idle" and session_id == self.session:
            self.idle.set()

    async def request_permission(self, options, subject, **_):
        self.asked.append(subject.tool_call.kind)
        outcome = schema.SelectedPermissionOutcomeVariant(option_id=options[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def until_idle(self):
        with anyio.fail_after(PATIENCE):
            await self.idle.wait()
        self.idle = anyio.Event()


@pytest.mark.anyio
async def test_the_python_sdk_drives_v2(rig, caplog):
    client = Client()
    async with (
        spawn_stdio_transport(SERVER, env=rig.env) as (reader, writer, _),
        v2.ClientSideConnection(client, writer, reader) as agent,
    ):
        await agent.initialize(protocol_version=2, info=schema.Implementation(name="test", version="1"))
        created = await agent.new_session(cwd=str(rig.work))
        client.session = created.session_id
        prompted = await agent.prompt(session_id=client.session, prompt=[schema.TextContentBlock(text="Write it")])
        await client.until_idle()
        await agent.resume_session(client.session, str(rig.work), replay_from=schema.ReplayFromStartVariant())
        await client.until_idle()
        await agent.close_session(client.session)
    assert [option.config_id for option in created.config_options] == ["mode", "model", "effort"]
    assert client.asked == ["edit", "execute"]
    assert [u.message_id for u in client.updates if u.session_update == "user_message"] == [prompted.message_id] * 2
    text = "".join(u.content.text for u in client.updates if u.session_update == "agent_message_chunk")
    assert text == "Checked.It is written." * 2
    assert not [update for update in client.updates if type(update).__name__.startswith("Other")]
    assert not caplog.records


def test_the_typescript_sdk_drives_v1(rig):
    if not (shutil.which("node") and NODE_PACKAGES.is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs Node, and `make node-clients`")
    command = ["node", Path(__file__).with_name("typescript_client.mjs"), NODE_PACKAGES, SERVER]
    run = subprocess.run(command, env=rig.env, cwd=rig.work, capture_output=True, timeout=PATIENCE, check=False)
    assert (run.returncode, run.stderr) == (0, b"")
    seen = json.loads(run.stdout)
    assert (seen["stopReason"], seen["asked"]) == ("end_turn", ["edit", "execute"])
    text = "".join(u["content"]["text"] for u in seen["updates"] if u["sessionUpdate"] == "agent_message_chunk")
    assert text == "Checked.It is written." * 2
    assert seen["options"][-1]["currentValue"] == "low"
