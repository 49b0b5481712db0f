"""The rules that `Runtime` and `Session` hold for every wire."""

from pathlib import Path

import anyio
import pytest

from acp_protocol.values.messages import Text, ToolUse, text_of
from acp_runtime import Failure, SubagentSpec
from support.in_process import MemoryStore, ScriptedModel, Watcher, runtime_with

pytestmark = pytest.mark.anyio
GO = (Text("go"),)


async def test_a_calls_result_goes_back_to_the_model(cwd):
    Path(cwd, "a.txt").write_text("the contents")
    model = ScriptedModel([ToolUse("", "read_file", '{"path": "a.txt"}')], ["done"])
    async with runtime_with(model, Watcher()) as runtime:
        result = await (await (await runtime.create(cwd)).prompt(GO)).result()
    assert (result.stop_reason, result.text) == ("completed", "done")
    assert "the contents" in text_of(model.requests[1][-1].results[0].content)


async def test_a_call_that_needs_approval_is_denied_when_there_is_nobody_to_ask(cwd):
    async with runtime_with(ScriptedModel(), Watcher()) as runtime:
        closed = await (await runtime.create(cwd)).call_tool("write_file", {"path": "a.txt", "content": "x"})
    assert closed.outcome == "denied"
    assert not Path(cwd, "a.txt").exists()


async def test_a_repeated_key_gives_the_first_turn(cwd):
    async with runtime_with(ScriptedModel(["once"]), Watcher()) as runtime:
        session = await runtime.create(cwd)
        first = await session.prompt(GO, key="k")
        await first.result()
        assert (await session.prompt(GO, key="k")).id == first.id


async def test_a_cancelled_turn_keeps_the_text_that_had_arrived(cwd):
    async def cancel():
        session.cancel()
        await anyio.sleep_forever()

    async with runtime_with(ScriptedModel(["half", cancel]), Watcher()) as runtime:
        session = await runtime.create(cwd)
        result = await (await session.prompt(GO)).result()
    assert (result.stop_reason, result.text) == ("cancelled", "half")


async def test_another_runtime_continues_from_the_log(cwd):
    store, model = MemoryStore(), ScriptedModel(["first"], ["second"])
    async with runtime_with(model, Watcher(), store) as runtime:
        await (await (await runtime.create(cwd, session_id="s")).prompt(GO)).result()
    async with runtime_with(model, Watcher(), store) as runtime, runtime.opening("s") as session:
        await (await session.prompt(GO)).result()
    assert [text_of(message.content[-1:]) for message in model.requests[1]] == ["go", "first", "go"]


@pytest.mark.parametrize("verb", ["prompt", "configure", "rename", "delete"])
async def test_only_a_root_session_can_be_driven_directly(cwd, verb):
    async with runtime_with(ScriptedModel(["report"]), Watcher()) as runtime:
        parent = await runtime.create(cwd)
        child = await runtime.get(await parent.start_subagent(SubagentSpec(prompt=GO, provider="spawn")))
        await parent.wait_for_subagent(child.id)
        attempts = {
            "prompt": lambda: child.prompt(GO),
            "configure": lambda: child.configure(mode="full"),
            "rename": lambda: runtime.rename(child.id, "mine"),
            "delete": lambda: runtime.delete(child.id),
        }
        with pytest.raises(Failure, match="is a subagent"):
            await attempts[verb]()
