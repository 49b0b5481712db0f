"""Every method, option and capability of the protocol is in the clients."""

import inspect
import re
from pathlib import Path

import pytest

from acp_client import Result, inputs
from acp_client.blocking import Client, Session, Subagent, Turn
from acp_client.capabilities import Capabilities
from acp_client.client import AsyncClient
from acp_client.providers import PROVIDERS
from acp_client.session import AsyncSession
from acp_client.subagent import AsyncSubagent
from acp_client.turn import AsyncTurn
from acp_protocol.methods import Request
from acp_protocol.sdk import methods
from acp_protocol.sdk.host import requests_of
from acp_protocol.values.capabilities import CAPABILITIES
from acp_protocol.values.progress import TurnResult

CLIENTS = Path(__file__).parents[2] / "clients"
REQUESTS = {name: each.name for name, each in vars(methods).items() if isinstance(each, Request)}


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_both_clients_send_every_method():
    python = "".join(path.read_text() for path in CLIENTS.glob("acp_client/*.py"))
    typescript = "".join(path.read_text() for path in CLIENTS.glob("typescript/src/*.ts"))
    assert REQUESTS.keys() - set(re.findall(r"methods\.(\w+)", python)) == set()
    assert set(REQUESTS.values()) - set(re.findall(r'request\("(.*?)"', typescript)) == set()


@pytest.mark.parametrize(
    ("params", "options", "passed_otherwise"),
    [
        (methods.CreateSession, inputs.SessionOptions, "cwd mcp_servers"),
        (methods.ConfigureSession, inputs.SessionChanges, "session_id cwd"),
        (methods.StartTurn, inputs.TurnOptions, "session_id input output_schema"),
        (methods.StartSubagent, inputs.SubagentOptions, "session_id prompt output_schema"),
        (methods.AnswerApproval, inputs.ApprovalOptions, "approval_id approved"),
    ],
)
def test_every_param_is_an_option(params, options, passed_otherwise):
    assert set(params.__struct_fields__) - set(passed_otherwise.split()) == options.__optional_keys__


def test_a_result_has_every_field():
    assert set(TurnResult.__struct_fields__) - public(Result) - set(inspect.get_annotations(Result)) == {
        "structured",  # which is `output`
        "error",  # which is raised
    }


def test_every_capability_is_an_option_with_a_protocol():
    assert Capabilities.__optional_keys__ == PROVIDERS.keys() == CAPABILITIES.keys()
    for name, protocol in PROVIDERS.items():
        assert public(protocol) - {"complete"} == requests_of(name).keys()


@pytest.mark.parametrize(
    ("blocking", "asynchronous"),
    [(Client, AsyncClient), (Session, AsyncSession), (Turn, AsyncTurn), (Subagent, AsyncSubagent)],
)
def test_the_blocking_client_has_every_call(blocking, asynchronous):
    assert public(asynchronous) - public(blocking) <= {"aclose"}
