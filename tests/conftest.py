import contextlib
import os
import signal

import pytest
from hypothesis import settings

from support import acp_schema
from support.agent import Editor
from support.bench import bench, time_to_clean_up  # noqa: F401
from support.host import connect  # noqa: F401
from support.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in the background, and so would children


def pytest_configure():
    if os.environ.get("CI") and not acp_schema.IS_INSTALLED:
        raise pytest.UsageError(acp_schema.NOT_INSTALLED)


def pytest_terminal_summary(terminalreporter):
    if not acp_schema.IS_INSTALLED:
        terminalreporter.write_line(acp_schema.NOT_INSTALLED, yellow=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def rig(tmp_path):
    """Besides its own assertions, every test that uses the real process holds it to these."""
    with contextlib.ExitStack() as stack:
        rig = Rig(tmp_path.resolve(), stack)
        yield rig
    assert not rig.model.rejected, "the model was sent a request that a strict API refuses"
    for agent in rig.agents:
        assert "Traceback" not in agent.stderr
        answered = [message["id"] for message in agent.received if "method" not in message and message["id"]]
        assert len(answered) == len(set(answered)), "a request was answered twice"
        if acp_schema.IS_INSTALLED and isinstance(agent, Editor):
            acp_schema.check(agent)
