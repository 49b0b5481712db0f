"""`local/...` models, on the real llama.cpp."""

import os
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from support.agent import until
from support.model_hub import REPOSITORY, Hub, write_tiny_model

pytest.importorskip("gguf")
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/net/tcp"), reason="it finds the port in /proc")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny.gguf"
    write_tiny_model(path)
    return path


@pytest.fixture
def hub(rig, tiny):
    files = {"mmproj-Q4_K_M.gguf": b"no", "tiny-Q8_0.gguf": b"rubbish" * 99, "tiny-Q4_K_M.gguf": tiny.read_bytes()}
    with Hub(files) as hub:
        rig.env["HF_ENDPOINT"] = hub.url
        use(rig, REPOSITORY)
        yield hub


def use(rig, source):
    rig.configure("[providers.local]\nmax_output_tokens = 3", model=f"local/{source}")


def processes(*selection):
    listing = subprocess.run(["ps", "-ww", "-o", "pid=,stat=,args=", *selection], capture_output=True, check=False)
    return [int(line.split()[0]) for line in listing.stdout.splitlines() if b"local.worker" in line]


def workers(agent):
    return processes("--ppid", str(agent.process.pid))


def sockets():
    return [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()[1:]]


def has_unread_request(port):
    return any(row[1].endswith(f":{port:04X}") and int(row[4].partition(":")[2], 16) > 100 for row in sockets())


def port_of(pid):
    ours = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            ours.add(os.readlink(link))
    # The kernel's table may repeat or skip a row while other sockets come and go.
    [address] = until(lambda: {row[1] for row in sockets() if row[3] == "0A" and f"socket:[{row[9]}]" in ours})
    assert address.startswith("0100007F:")
    return int(address.partition(":")[2], 16)


def test_reading_the_settings_again_keeps_the_one_worker(rig, hub, tiny):
    use(rig, tiny)
    agent, session = rig.open()
    agent.prompt(session, "hi").result()
    [worker] = workers(agent)
    agent.ask("auth/status")
    agent.prompt(session, "again").result()
    assert workers(agent) == [worker]


@needs_proc
def test_a_file_is_served_behind_a_key_restarted_and_never_orphaned(rig, hub, tiny):
    use(rig, tiny)
    agent, session = rig.open()
    assert agent.prompt(session, "hi").result()["stopReason"] == "max_tokens"
    assert "xxx" in agent.text()
    [first] = workers(agent)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"http://127.0.0.1:{port_of(first)}/v1/chat/completions", b"{}")

    os.kill(first, signal.SIGKILL)
    assert agent.prompt(session, "again").result()["stopReason"] == "max_tokens"
    [second] = workers(agent)
    agent.process.kill()
    until(lambda: not processes("-p", str(second)))


@needs_proc
def test_a_worker_that_dies_with_a_request_is_replaced_and_asked_again(rig, hub, tiny):
    use(rig, tiny)
    agent, session = rig.open()
    agent.prompt(session, "hi").result()
    [first] = workers(agent)
    port = port_of(first)
    os.kill(first, signal.SIGSTOP)
    until(lambda: all(") T " in stat.read_text() for stat in Path(f"/proc/{first}/task").glob("*/stat")))
    turn = agent.prompt(session, "again")
    until(lambda: has_unread_request(port))
    os.kill(first, signal.SIGKILL)
    assert turn.result()["stopReason"] == "max_tokens"
    assert "ended with exit code 137. Starting it again." in agent.text("agent_thought_chunk")
    [second] = workers(agent)
    assert second != first


def test_a_repository_is_downloaded_once(rig, hub):
    done = rig.command("run", "hi")
    assert done.stdout == "xxx\n"
    assert "Downloading tiny-Q4_K_M.gguf: 100%" in done.stderr
    hub.asked.clear()
    assert (rig.command("run", "hi").stdout, hub.asked) == ("xxx\n", [])


def test_a_download_can_be_cancelled(rig, hub):
    gate = rig.gate()
    hub.midway = gate.then(None)
    agent, session = rig.open()
    turn = agent.prompt(session, "hi")
    gate.wait()
    assert workers(agent)
    agent.notify("session/cancel", sessionId=session)
    assert turn.result()["stopReason"] == "cancelled"
    assert not workers(agent)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("models/absent.gguf", "there is no file"),
        ("lab/absent", "no repository lab/absent"),
        (f"{REPOSITORY}:Q2_K", "tiny-Q8_0.gguf"),
        (f"{REPOSITORY}:q8_0", "invalid magic"),
    ],
)
def test_what_is_missing_is_named(rig, hub, source, said):
    done = rig.command("run", "hi", "--model", f"local/{source}")
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr
