import anyio
import pytest

from acp_client import AsyncClient, Client, ClientClosed, Finished, ServerDied, Token
from support.listener import TOKEN, Listener
from support.model import call, say


@pytest.fixture
def listener(rig):
    rig.env["ACP_SERVER_TOKEN"] = TOKEN
    return rig.stack.enter_context(Listener(rig.env, rig.root, "--port", "0"))


@pytest.mark.anyio
async def test_a_turn_outlives_its_client_and_the_next_one_follows_it(rig, listener):
    def ping() -> str:
        return "pong" * 500_000  # more than a frame may hold by default

    gate, text = rig.gate(), ""
    rig.steps = [call("ping"), gate.then(say("word " * 300_000))]
    async with AsyncClient(url=listener.url, token=TOKEN) as first:
        turn = await (await first.create_session(rig.work, tools=[ping])).start("go")
        await anyio.to_thread.run_sync(gate.wait)
    with pytest.raises(ClientClosed):
        await turn.result()
    assert "pongpong" in rig.last.text

    async with AsyncClient(url=listener.url, token=TOKEN) as second:
        session = await second.resume_session(turn.session_id)
        events = await session.follow()
        gate.open()
        async for _, data in events:
            text += data.text if isinstance(data, Token) else ""
            if isinstance(data, Finished):
                break
        assert text == (await (await session.turn(turn.id)).result()).output == "word " * 300_000


def test_the_token_may_come_from_the_environment_and_never_goes_to_a_proxy(rig, listener, monkeypatch):
    monkeypatch.setattr("os.environ", {"ACP_SERVER_TOKEN": TOKEN, "http_proxy": rig.model.url.removesuffix("/v1")})
    with Client(url=listener.url) as client:
        assert client.sessions() == []


@pytest.mark.anyio
async def test_a_listener_that_refuses_goes_away_or_is_not_there_says_so(rig, listener):
    with pytest.raises(ServerDied, match=r"HTTP 401.*valid token"):
        await AsyncClient(url=listener.url, token="wrong").open()
    with pytest.raises(TypeError, match="home= is for starting a server"):
        await AsyncClient(url=listener.url, token=TOKEN, home=rig.home).open()
    async with AsyncClient(url=listener.url, token=TOKEN) as client:
        events = await client.watch()
        listener.process.terminate()
        with pytest.raises(ServerDied, match="closed the connection"):
            await anext(events)
    await anyio.to_thread.run_sync(listener.process.wait)
    with pytest.raises(ServerDied, match="cannot be reached"):
        await AsyncClient(url=listener.url, token=TOKEN).open()
