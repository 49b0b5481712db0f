"""Several clients on one session."""

import anyio
import pytest

from acp_protocol.values import progress
from acp_protocol.values.messages import Text
from acp_runtime import Client
from support.in_process import ScriptedModel, Watcher, runtime_with

pytestmark = pytest.mark.anyio
GO = (Text("go"),)


def story(watcher):
    """The prompts, the text and the endings that a watcher received, in order."""
    told = ""
    for event in watcher.events:
        match event:
            case progress.Input():
                told += f"<{event.content[0].text}>"
            case progress.Token():
                told += event.text
            case progress.Finished():
                told += f"[{event.stop_reason}]"
    return told


async def join(runtime, first, session, watcher, meanwhile=anyio.lowlevel.checkpoint):
    other = runtime.for_client(Client(watcher, first.services_for))
    async with other.following(session.id) as past:
        await meanwhile()
        async for session_id, event in past:
            watcher.emit(session_id, event)
    return other


async def test_a_subscriber_who_joins_in_the_middle_of_a_reply_gets_all_of_it_once(cwd):
    first, second = Watcher(), Watcher()
    model = ScriptedModel(["earlier"], ["one ", "two ", lambda: join(runtime, first, session, second), "three"])
    async with runtime_with(model, first) as runtime:
        session = await runtime.create(cwd)
        for _ in range(2):
            await (await session.prompt(GO)).result()
    assert story(first) == story(second) == "<go>earlier[completed]<go>one two three[completed]"


async def test_what_happens_during_a_replay_follows_it_once(cwd):
    first, second = Watcher(), Watcher()
    halfway, go_on = anyio.Event(), anyio.Event()

    async def pause():
        halfway.set()
        await go_on.wait()

    async def finish_the_turn():
        go_on.set()
        await turn.result()

    async with runtime_with(ScriptedModel(["one ", pause, "two"]), first) as runtime:
        session = await runtime.create(cwd)
        turn = await session.prompt(GO)
        await halfway.wait()
        await join(runtime, first, session, second, meanwhile=finish_the_turn)
    assert story(first) == story(second) == "<go>one two[completed]"


async def test_a_turn_outlives_the_client_that_started_it(cwd):
    first, second = Watcher(), Watcher()

    async def leave():
        runtime.detach()

    async with runtime_with(ScriptedModel(["one ", leave, "two"]), first) as runtime:
        session = await runtime.create(cwd)
        await join(runtime, first, session, second)
        await (await session.prompt(GO)).result()
    assert (story(first), story(second)) == ("<go>one ", "<go>one two[completed]")
