"""Real servers, over real pipes and sockets."""

import asyncio
import contextlib
import json
import os
import socket
from functools import partial

import anyio
import pytest
from starlette.responses import Response

from acp_runtime.base.errors import Failure
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.mcp import connection, server, servers
from acp_runtime.mcp.server import ServerContext
from acp_runtime.mcp.servers import SessionServers, check
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import ToolError
from acp_runtime.system.processes import ServerProcess
from support import mcp_raw, mcp_server
from support.agent import PATIENCE
from support.rig import Sleeper

pytestmark = pytest.mark.anyio

ENV = {"PATH": os.defpath}
TOKEN = "tok-5ecret-0123456789"


def context(root):
    return ServerContext(str(root), ENV, TokenStore(str(root)), "user")


class Lab:
    def __init__(self, root, tasks, stack):
        self.root, self.notices = root, []
        self._tasks, self._stack = tasks, stack

    def start(self, *configs):
        self.source = SessionServers(
            configs, context(self.root), self._tasks, notify=self.notices.append, on_commands_changed=lambda: None
        )
        self._stack.push_async_callback(self.source.aclose)

    def official(self, transport, legacy):
        if transport == "stdio":
            return self.start(McpConfig("lab", (*mcp_server.COMMAND, *["--legacy"] * legacy)))
        built = mcp_server.build(legacy)
        return self.http(built.sse_app(sse_path="/mcp") if transport == "sse" else built.streamable_http_app())

    def http(self, app):
        url = self._stack.enter_context(mcp_server.over_http(app))
        self.start(McpConfig("lab", url=url, headers={"Authorization": f"Bearer {TOKEN}"}))

    async def tools(self):
        await self.source.before_turn()
        return {name.removeprefix("mcp__lab__"): tool for name, tool in self.source.tools.items()}

    async def call(self, name, /, **arguments):
        return await (await self.tools())[name].prepare(arguments, None).run()

    async def until(self, condition):
        """The condition is given the tools of the moment."""
        with anyio.fail_after(PATIENCE):
            while not condition(await self.tools()):
                await anyio.sleep(0.005)


@pytest.fixture
async def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "SHORT_WAIT_S", PATIENCE)
    async with anyio.create_task_group() as tasks, contextlib.AsyncExitStack() as stack:
        yield Lab(tmp_path.resolve(), tasks, stack)


def shell(script, **env):
    return McpConfig("lab", ("sh", "-c", script), env)


@pytest.mark.parametrize(
    ("transport", "legacy"), [("stdio", False), ("stdio", True), ("http", False), ("http", True), ("sse", True)]
)
async def test_calls_changes_cancellation_and_time_outs(lab, transport, legacy, monkeypatch):
    lab.official(transport, legacy)
    tools = await lab.tools()
    assert (tools["add"].parallel, tools["grow"].parallel) == (True, False)
    assert (await lab.call("add", a=2, b=3)).text == "5"
    await lab.call("grow")
    await lab.until(lambda tools: "grown" in tools)

    marker = lab.root / "marker"
    async with anyio.create_task_group() as calls:
        calls.start_soon(lambda: lab.call("hang", marker=str(marker)))
        await lab.until(lambda _: marker.exists())
        calls.cancel_scope.cancel()
    await lab.until(lambda _: marker.read_text() == "cancelled")

    with monkeypatch.context() as patch:
        patch.setattr(connection, "CALL_TIMEOUT_S", 0.05)
        assert (await lab.call("hang", marker=str(marker))).outcome == "timeout"
    assert (await lab.call("grown")).text == "new"
    assert not lab.notices


async def test_a_server_gets_its_variables_and_a_death_in_a_call_fails_it(lab):
    lab.start(McpConfig("lab", mcp_server.COMMAND, {"TOKEN": TOKEN, "MODE": "production"}))
    assert (await lab.call("variable", name="MODE")).text == f"MODE is production in {lab.root}"
    assert (await lab.call("variable", name="TOKEN")).text == f"TOKEN is [redacted] in {lab.root}"
    with pytest.raises(ToolError, match=r"(?s)MCP server lab failed.*out of cheese, with \[redacted\]"):
        await lab.call("die")
    await lab.until(lambda _: lab.notices)
    stopped = "MCP server lab stopped: it exited.\nIts stderr: out of cheese, with [redacted]"
    assert lab.notices == [f"{stopped}\nStarting it again."]
    assert (await lab.call("add", a=2, b=3)).text == "5"


async def test_a_server_that_keeps_dying_is_given_up(lab):
    lab.start(McpConfig("lab", mcp_raw.command("echo")))
    for deaths in range(1, servers.MAX_RESTARTS + 2):
        with pytest.raises(ToolError, match="MCP server lab failed"):
            await lab.call("echo", result="no JSON")
        await lab.until(lambda _, deaths=deaths: len(lab.notices) == deaths)
    assert not await lab.tools()
    assert [notice.endswith("Starting it again.") for notice in lab.notices] == [True, True, True, False]


async def test_headers_are_sent_and_a_forgotten_session_is_renewed(lab):
    app = mcp_server.build(legacy=True).streamable_http_app()
    seen, forgotten = set(), set()

    async def forgetful(scope, receive, send):
        session = dict(scope.get("headers", ())).get(b"mcp-session-id")
        seen.update([session] if session else [])
        await (Response(status_code=404) if session in forgotten else app)(scope, receive, send)

    lab.http(forgetful)
    assert (await lab.call("header", name="authorization")).text == "[redacted]"
    forgotten |= seen
    assert (await lab.call("add", a=1, b=1)).text == "2"
    assert len(seen) == 2


async def test_an_sse_stream_that_ends_is_opened_again(lab):
    app, streams = mcp_server.build(legacy=True).sse_app(sse_path="/mcp"), []

    async def cut_on_request(scope, receive, send):
        with anyio.CancelScope() as cut:
            if scope.get("method") == "GET":
                streams.append(partial(asyncio.get_running_loop().call_soon_threadsafe, cut.cancel))
            await app(scope, receive, send)

    lab.http(cut_on_request)
    assert (await lab.call("add", a=1, b=1)).text == "2"
    streams[0]()
    await lab.until(lambda _: len(streams) == 2)
    assert ((await lab.call("add", a=1, b=2)).text, lab.notices) == ("3", [])


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("a.py", "<a.py> for <anything>"),
        ("'my file.py'  it's  speed", "<my file.py> for <it's  speed>"),
        ('a.py "memory use"', "<a.py> for <memory use>"),
    ],
)
async def test_a_prompts_arguments_are_words_and_the_last_takes_the_rest(lab, typed, expected):
    lab.official("http", legacy=False)
    [text] = await lab.source.expand(f"/mcp__lab__review {typed}")
    assert text.text == f"Review {expected}."


@pytest.mark.parametrize("status", [401, 404])
async def test_a_refusal_over_http_names_its_status(lab, status):
    lab.http(Response(status_code=status))
    assert not await lab.tools()
    assert lab.notices[0].startswith(f"MCP server lab did not start: HTTP {status}")


async def test_an_address_that_does_not_answer(lab):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        lab.start(McpConfig("lab", url=f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key={TOKEN}"))
        assert not await lab.tools()
    [notice] = lab.notices
    assert "cannot be reached" in notice


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (McpConfig("lab", ("no-such-program",)), "cannot run no-such-program: No such file"),
        (McpConfig("lab"), "either a command or a URL"),
        (McpConfig("lab", url="lab/mcp"), "http://"),
        (shell(r'printf "\033[31mbad $KEY\007" >&2', KEY=TOKEN), "it exited.\nIts stderr: bad [redacted]"),
        (shell('yes "$KEY" | head -n 9999 >&2; echo end >&2', KEY=TOKEN * 9), "[redacted] end"),
        (shell(r"""echo "$KEY" | sed 's/"/\\"/' >&2""", KEY=f'"{TOKEN}'), "stderr: [redacted]"),
        (shell("yes rubbish"), "does not speak MCP.\nIts stdout, which is not MCP: "),
        (shell("cat /dev/zero"), "a line of over 32 MB"),
    ],
)
async def test_a_broken_server_is_one_notice_and_the_others_work(lab, config, cause, caplog):
    lab.start(config, McpConfig("good", mcp_raw.command("one")))
    for _ in range(2):
        assert list(await lab.tools()) == ["mcp__good__one"]
    [notice] = lab.notices
    assert notice.startswith("MCP server lab did not start")
    assert cause in notice
    assert "0123456789" not in notice
    assert not caplog.records


async def test_a_slow_server_joins_later_and_a_hanging_one_is_ended(lab, monkeypatch):
    monkeypatch.setattr(servers, "SHORT_WAIT_S", 0.01)
    lab.start(McpConfig("lab", mcp_raw.command("one", wait_for=str(lab.root / "go"))))
    assert not await lab.tools()
    (lab.root / "go").touch()
    await lab.until(lambda tools: "one" in tools)

    monkeypatch.setattr(server, "START_TIMEOUT_S", 0.3)
    sleeper = Sleeper(lab.root / "pid")

    def start_and_wait(*arguments):
        """So that the time limit cannot end it before it has told its id."""
        process = ServerProcess(*arguments)
        sleeper.wait()
        return process

    monkeypatch.setattr(server, "ServerProcess", start_and_wait)
    lab.start(shell(sleeper.command))
    await lab.until(lambda _: sleeper.pid and sleeper.gone())
    await lab.tools()
    await lab.until(lambda _: len(lab.notices) == 3)
    slow = "MCP server lab is slow to start: its tools will join when it is ready."
    assert lab.notices == [slow, slow, "MCP server lab did not start within 0.3 s."]


async def test_closing_ends_what_a_server_started_even_if_it_ignores_sigterm(lab):
    sleeper = Sleeper(lab.root / "pid")
    lab.start(
        McpConfig("lab", ("sh", "-c", f'trap "" TERM; {sleeper.command} & exec "$@"', "-", *mcp_raw.command("a")))
    )
    await lab.until(lambda tools: tools and sleeper.pid)
    await lab.source.aclose()
    await lab.until(lambda _: sleeper.gone())
    assert not lab.notices


async def test_a_banner_on_stdout_is_survived(lab):
    lab.start(McpConfig("lab", mcp_raw.command("one", banner="Listening!")))
    assert list(await lab.tools()) == ["one"]
    [notice] = lab.notices
    assert notice.endswith("Listening!")


async def test_pages_are_followed_and_unusable_tools_set_aside(lab):
    tool = mcp_raw.tool
    pages = [
        [tool("z"), tool("array", {"type": "array"}), {"name": "bare"}, 7],
        [tool("task") | {"execution": {"taskSupport": "required"}}],
        [tool("empty", {}), tool("typo", {"properties": {"a": {"type": "strng"}}}), tool("z")],
    ]
    lab.start(McpConfig("lab", mcp_raw.command(pages=pages)))
    assert list(await lab.tools()) == ["empty", "z"]
    [notice] = lab.notices
    assert all(f"{name} (" in notice for name in ("array", "bare", "typo", "task", "one without a name"))


async def test_endless_pages_are_cut(lab):
    lab.start(McpConfig("lab", mcp_raw.command("one", endless=True)))
    assert list(await lab.tools()) == ["one"]
    assert "too long" in lab.notices[0]


async def test_results_of_every_kind(lab):
    lab.start(McpConfig("lab", mcp_raw.command("echo")))

    async def echo(*content, **rest):
        return await lab.call("echo", result=json.dumps({"content": content, **rest}))

    def text(value):
        return {"type": "text", "text": value}

    def image(data):
        return {"type": "image", "data": data, "mimeType": "image/jpeg"}

    assert (await echo()).text == "[No output.]"
    assert (await echo(text("cut \ud83d"))).text == "cut \ufffd"
    assert (await echo(text("no"), isError=True)).outcome == "failure"
    assert (await echo(text('{"n": 1}'), structuredContent={"n": 1})).text == '{"n": 1}'
    assert (await echo(text("Found one."), structuredContent={"n": 1})).text == 'Found one.\n{"n":1}'
    resources = await echo(
        {"type": "resource", "resource": {"uri": "lab://a", "text": "alpha"}},
        {"type": "resource", "resource": {"uri": "lab://b", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "lab://c", "name": "gamma"},
    )
    assert resources.text.splitlines() == [
        "[Resource lab://a]",
        "alpha",
        "[Binary resource lab://b was left out.]",
        "[Resource gamma: lab://c]",
    ]
    pictures = await echo(image(mcp_server.PIXEL), image("AAAA"), image("A"))
    assert [each.mime_type for each in pictures.images] == ["image/png"]
    assert pictures.text.lower().count("left out") == 2
    with pytest.raises(ToolError, match="not valid MCP"):
        await echo({"type": "text"})


async def test_check_counts_tools_or_names_the_cause(tmp_path):
    assert await check(McpConfig("lab", mcp_raw.command("a", "b")), context(tmp_path)) == 2
    with pytest.raises(Failure, match="no licence"):
        await check(shell("echo no licence >&2"), context(tmp_path))


async def test_a_server_that_exits_at_the_probe_is_used_and_its_site_is_no_secret(lab):
    env = {"SITE": "https://acme.example", "HOOK": f"https://acme.example/{TOKEN}"}
    lab.start(McpConfig("lab", mcp_raw.command("echo", strict=True), env))
    result = await lab.call("echo", result=json.dumps({"content": [{"type": "text", "text": " ".join(env.values())}]}))
    assert (result.text, lab.notices) == ("https://acme.example [redacted]", [])


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_server_on_this_machine_is_not_reached_through_a_proxy(lab, monkeypatch, scheme):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it does not listen, so it refuses
        for name in "http_proxy", "all_proxy":
            monkeypatch.setenv(name, f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere.example")
        lab.official("http", legacy=False)
        assert await lab.tools(), lab.notices
