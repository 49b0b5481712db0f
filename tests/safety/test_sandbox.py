"""Real commands in the real sandbox. Each refusal is held against the same command outside it."""

import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.rules import Rules
from acp_runtime.workspace.sandbox import bubblewrap, probe
from support.sandbox import needs_sandbox

pytestmark = [pytest.mark.anyio, needs_sandbox]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it takes namespaces")


@pytest.fixture(autouse=True)
async def _auto(bench):
    bench.mode = "auto"
    rules = Rules.parse([], ["read: *.pem", "read: ~/private", "edit: lib/vendor"], str(bench.root.parent))
    bench.bounds = Bounds([str(bench.root.parent / "ours"), str(bench.root / "config/ours")], rules)


def python(code):
    return shlex.join([sys.executable, "-ISc", code])


async def only_outside(bench, command, *, hinted=True):
    inside = await bench.call("shell", command=command)
    assert inside.outcome == "failure"
    assert ("unsandboxed=true" in inside.text) == hinted
    assert "bwrap" not in inside.text
    assert (await bench.call("shell", command=command, unsandboxed=True)).outcome == "success"


async def test_it_writes_in_the_roots_and_in_a_temporary_folder_that_lasts_as_long_as_the_session(bench):
    bench.roots.append(bench.file("../added/keep").parent.resolve())
    scratch = Path((await bench.text("shell", command="mkdir d && touch d/a ../added/b && mktemp")).strip())
    assert (await bench.call("shell", command=f"ls d/a ../added/b {scratch}")).outcome == "success"
    assert [(bench.root / name).exists() for name in ("d/a", "../added/b", scratch)] == [True] * 3
    await bench.workspace.aclose()
    assert not scratch.parent.exists()


@pytest.mark.parametrize(
    "command",
    [
        *("touch ../outside", "touch link/outside", "touch .git/hooks/new", "echo >.git/config", "mv .git moved"),
        *("rm .acp-server.toml", "touch lib/vendor/a", "mv lib moved", "mv config moved", "touch config/ours/new"),
        *("cat ../ours/key", "cat link/ours/key", "cat key.pem", "cat ../private/a"),
    ],
)
async def test_files_out_of_bounds(bench, command):
    for name in (".git/hooks/a", ".git/config", ".acp-server.toml", "lib/vendor/a", "key.pem"):
        bench.file(name)
    bench.file("../ours/key")
    bench.file("../private/a")
    (bench.root / "link").symlink_to("..")
    await only_outside(bench, command)


async def test_it_cannot_see_our_process(bench):
    await only_outside(bench, f"test -r /proc/{os.getpid()}/environ", hinted=False)


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
async def test_it_cannot_reach_a_listener_outside(bench, monkeypatch, family):
    monkeypatch.chdir(bench.root)  # a socket's path must be short
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else "socket")
        listener.listen()
        await only_outside(bench, python(f"from socket import *; socket({family}).connect({listener.getsockname()!r})"))


async def test_it_cannot_send_from_a_pair_to_a_socket_outside(bench, monkeypatch):
    monkeypatch.chdir(bench.root)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("socket")
        await only_outside(bench, python("from socket import *; socketpair(type=SOCK_DGRAM)[0].sendto(b'a', 'socket')"))


@pytest.mark.skipif(sys.platform != "linux", reason="only a namespace has a loopback of its own")
async def test_it_can_talk_to_itself(bench):
    code = "from socket import *; socketpair(); s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"
    assert await bench.text("shell", command=python(code)) == "[No output.]"


@pytest.mark.usefixtures("time_to_clean_up")
async def test_exit_codes_and_stopping_work_as_outside(bench):
    assert (await bench.call("shell", command="exit 3")).exit_code == 3
    await bench.call("shell", command="trap 'touch ended' EXIT; echo ready; sleep 300", background=True)
    await bench.until(lambda: len(bench.events) > 1)
    await bench.jobs.aclose()
    assert (bench.root / "ended").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")
async def test_without_bubblewrap_no_command_passes_for_sandboxed(bench, monkeypatch):
    assert bench.prepare("shell", command="ls").access.sandboxed
    monkeypatch.setattr(bubblewrap, "SYSTEM_FOLDERS", ())
    monkeypatch.setattr("acp_runtime.workspace.local.obstacle", probe.obstacle.__wrapped__)
    assert not bench.prepare("shell", command="ls").access.sandboxed


@linux_only
async def test_more_than_a_thousand_denied_files_are_all_hidden(bench):
    for number in range(1100):
        bench.file(f"{number % 200}/{number}.pem", b"a heron")
    bench.file("lib/vendor/a")
    line = "cat */*.pe[m] 2>/dev/null; touch lib/vendor/b 2>/dev/null; touch 7/new; yes | head -1"
    assert await bench.text("shell", command=line) == "y\n"
    assert [(bench.root / name).exists() for name in ("lib/vendor/b", "7/new")] == [False, True]
    bench.mode = "ask"
    assert "not searched" in await bench.text("shell", command="grep -r heron .")


@linux_only
async def test_a_jobs_server_can_be_reached_by_the_next_command(bench):
    server = "from socket import *; s = create_server(('127.0.0.1', 8000)); print('up', flush=True); s.accept()"
    await bench.call("shell", command=python(server), wait_for="up")
    assert (await bench.call("shell", command="exec 3<>/dev/tcp/127.0.0.1/8000")).outcome == "success"


@linux_only
async def test_tmp_is_private_and_lasts_between_commands(bench):
    name = f"/tmp/{bench.root.parent.name}-{os.getpid()}"
    await bench.call("shell", command=f"echo kept > {name}")
    assert (await bench.text("shell", command=f"cat {name}"), os.path.exists(name)) == ("kept\n", False)


@linux_only
async def test_pythons_default_process_pool_works(bench):
    code = "from concurrent.futures import *; print(ProcessPoolExecutor(1).submit(abs, -7).result())"
    assert await bench.text("shell", command=shlex.join([sys.executable, "-c", code])) == "7\n"


@linux_only
async def test_pythons_managers_work(bench):
    code = "from multiprocessing import Manager; print(Manager().list([7]))"
    assert await bench.text("shell", command=shlex.join([sys.executable, "-c", code])) == "[7]\n"


@pytest.mark.skipif(not shutil.which("npm"), reason="it takes npm")
async def test_npm_does_not_look_for_a_newer_version(bench):
    assert await bench.text("shell", command="npm config get update-notifier") == "false\n"


async def test_a_toolchains_cache_takes_writes_that_do_not_reach_the_real_one(bench):
    cached = bench.file("../.npm/index", b"original")
    result = await bench.call("shell", command="c=${npm_config_cache:-~/.npm}; mkdir -p $c; echo marker > $c/index")
    assert (result.outcome, cached.read_bytes()) == ("success", b"original")


@pytest.mark.parametrize(
    ("command", "timeout_s", "hinted"),
    [
        ("touch ../outside 2>&1 | tail -1", 30, True),
        ("touch ../outside; sleep 300", 1, True),
        ("echo 1 failed; exit 1", 30, False),
        ("touch a; ./a; cat missing", 30, False),
        ("cat old.log", 30, False),
    ],
)
async def test_the_hint_comes_only_when_the_sandbox_was_the_cause(bench, command, timeout_s, hinted):
    bench.file("old.log", b"Read-only file system")
    assert ("unsandboxed=true" in await bench.text("shell", command=command, timeout_s=timeout_s)) == hinted


@linux_only
async def test_a_silent_failure_to_leave_the_loopback_gets_the_hint(bench):
    unserved = "from socket import *; socket(type=SOCK_DGRAM).sendto(b'a', ('127.0.0.1', 9))"  # its own loopback
    assert "no network" in await bench.text("shell", command=f"{python(unserved)} | cat")
