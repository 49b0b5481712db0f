import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import anyio
import pytest

from acp_client import AsyncClient, Client, ClientClosed, RequestFailed, ServerDied, connection, process
from support.agent import PATIENCE, SERVER, until
from support.model import call, say


class Watched:
    """A command for the real server that notes its process id."""

    def __init__(self, rig, script=f"exec {SERVER}"):
        self._file = rig.root / "server.pid"
        self.command = ["sh", "-c", f"echo $$ > {self._file}; {script}"]

    @property
    def pid(self):
        return int(self._file.read_text())

    def wait(self):
        until(lambda: self._file.exists() and self._file.read_text())

    def gone(self):
        return subprocess.run(["ps", "-p", str(self.pid)], capture_output=True, check=False).returncode != 0


def test_a_first_program_needs_no_path_and_loads_nothing_needless(rig, run):
    rig.file("work/msgspec.py", "raise SystemExit('imported from the current directory')")
    program = """
import os, sys
from acp_client import Client
os.chdir("work")
with Client(env={"PATH": None}) as client:
    print(client.create_session().run("hi").text, {"pydantic", "acp_runtime"} & sys.modules.keys())
"""
    assert run(sys.executable, "-c", program) == "all done set()\n"


def test_home_and_profile(rig, connect):
    rig.configure('[profiles.other]\nmodel = "lab/other"')
    home = rig.home.rename(rig.root / "moved")
    connect(home=home, profile="other").create_session(rig.work).run("go")
    assert rig.last.body["model"] == "other"


def test_an_error_in_the_block_comes_out_as_it_is(rig, launch):
    server = Watched(rig)
    with pytest.raises(ZeroDivisionError), Client(**launch, command=server.command) as client:  # noqa: PT012
        session = client.create_session(rig.work)
        raise ZeroDivisionError
    assert server.gone()
    with pytest.raises(ClientClosed):
        session.run("go")


@pytest.mark.anyio
async def test_an_async_block_that_fails_or_is_cancelled_ends_the_server(rig, launch):
    server = Watched(rig)
    with pytest.raises(ZeroDivisionError):
        async with AsyncClient(**launch, command=server.command):
            raise ZeroDivisionError
    assert server.gone()
    rig.steps = [rig.gate().then(say("never"))]
    with anyio.CancelScope() as scope:
        async with AsyncClient(**launch, command=server.command) as client:
            session = await client.create_session(rig.work)
            turn = await session.start("go")
            scope.cancel()
            await turn.result()
    assert scope.cancelled_caught
    assert server.gone()
    with pytest.raises(ClientClosed):
        await session.tools()


def test_leaving_in_the_middle_of_a_turn_settles_its_permit(rig, launch):
    gate, settled = rig.gate(), []
    rig.steps = [gate.then(say("never"))]
    with Client(**launch, budget=SimpleNamespace(acquire=lambda _: True, record=settled.append)) as client:
        client.create_session(rig.work).start("go")
        gate.wait()
    assert len(settled) == 1


def test_a_server_that_cannot_start_says_why(connect):
    with pytest.raises(ServerDied, match="/nowhere cannot be started: No such file"):
        connect(command=["/nowhere"])
    with pytest.raises(ServerDied, match=r"(?s)status 2.*unrecognized arguments: --bogus"):
        connect(command=[SERVER, "--bogus"])


def test_a_server_that_never_answers_is_killed(rig, connect, monkeypatch):
    monkeypatch.setattr(connection, "START_TIMEOUT_S", 0.3)
    for module in (connection, process):
        monkeypatch.setattr(module, "GRACE_S", 0.05)
    server, start = Watched(rig, "exec sleep 300"), process.ServerProcess.start

    async def start_and_wait(launch):
        """The time limit runs from when this returns."""
        started = await start(launch)
        server.wait()
        return started

    monkeypatch.setattr(process.ServerProcess, "start", start_and_wait)
    with pytest.raises(ServerDied, match="did not answer"):
        connect(command=server.command)
    assert server.gone()


def test_a_death_reaches_all_who_wait_with_the_last_words(rig, connect):
    server, gate = Watched(rig, f"seq 100000 >&2; exec {SERVER}"), rig.gate()
    rig.steps = [gate.then(say("never"))]
    client = connect(command=server.command)
    session, heard = client.create_session(rig.work), client.watch()
    turn = session.start("go")
    gate.wait()
    os.kill(server.pid, signal.SIGKILL)
    for wait in (lambda: list(turn), turn.result, lambda: list(heard), session.tools, client.watch):
        with pytest.raises(ServerDied) as death:
            wait()
        assert death.value.returncode == -signal.SIGKILL
        assert death.value.stderr.endswith("99999\n100000")
        assert len(death.value.stderr) < 10_000


def test_ctrl_c_leaves_no_process_behind(rig):
    server, sleeper = Watched(rig), rig.sleeper()
    rig.steps = [call("shell", command=sleeper.command)]
    program = f"""
import signal, threading, time
from acp_client import Client
signal.signal(signal.SIGINT, signal.default_int_handler)
def stuck():
    print("stuck", flush=True)
    time.sleep(300)
with Client(command={server.command}) as client:
    other = client.create_session(tools=[stuck])
    threading.Thread(target=other.call_tool, args=["stuck"]).start()
    client.create_session(mode="full").run("go")
"""
    options = {"env": rig.env, "cwd": rig.work, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **options) as host:
        try:
            assert host.stdout.readline() == "stuck\n"
            sleeper.wait()
            host.send_signal(signal.SIGINT)
            _, stderr = host.communicate(timeout=PATIENCE)
        finally:
            host.kill()
    assert "KeyboardInterrupt" in stderr
    assert "ExceptionGroup" not in stderr
    assert server.gone()
    until(sleeper.gone)


@pytest.mark.anyio
async def test_one_task_opens_the_client_and_another_closes_it(rig, launch):
    server = Watched(rig)
    client = AsyncClient(**launch, command=server.command)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(client.open)
    session = await client.create_session(rig.work)
    assert (await session.run("go")).output == "all done"
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(client.close)
    assert server.gone()
    with pytest.raises(ClientClosed):
        await session.tools()


@pytest.mark.parametrize(
    "program",
    [
        "Client(command=command).open().create_session().start('go')",
        "anyio.run(AsyncClient(command=command).open)",
        "anyio.run(AsyncClient(command=command).open, backend='trio')",
    ],
    ids=["blocking", "asyncio", "trio"],
)
def test_a_program_that_never_closes_its_client_exits_cleanly(rig, run, program):
    server = Watched(rig)
    run(sys.executable, "-c", f"import anyio; from acp_client import *; command = {server.command}; {program}")
    until(server.gone)


def test_settings_and_keys_from_code_and_a_clean_environment(rig, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "private")
    key, provider = "sk-from-code-0123456789", {"api": "openai-chat", "base_url": rig.model.url, "free": True}
    settings = {"model": "mine/test", "mode": "full", "providers": {"mine": provider | {"context_window": 100_000}}}
    with Client(home=rig.root / "empty", inherit_env=False, settings=settings, api_keys={"mine": key}) as client:
        session = client.create_session(rig.work)
        session.run("go")
        environment = session.call_tool("shell", command="env").output
        shown = session.call_tool("shell", command=f"echo {key[:5]}''{key[5:]}").output
    assert rig.last.headers["authorization"] == f"Bearer {key}"
    assert "PATH=" in environment
    assert not any(name in environment for name in ("HOST_ONLY", "ACP_SERVER_SETTINGS", "ACP_SERVER_API_KEYS"))
    assert key not in shown


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"settings": {"limits": {"steps": 1}}}, "`limits.steps`: there is no such"), ({"api_keys": {"lba": "k"}}, "lab")],
)
def test_wrong_settings_from_code_are_refused(rig, connect, options, problem):
    with pytest.raises(RequestFailed, match=problem):
        connect(**options).create_session(rig.work)
