"""What a wire provides to the runtime on behalf of its client."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from acp_protocol.values.capabilities import ProgressSink
from acp_runtime.ports.model import Model
from acp_runtime.ports.tool import SessionEnvironment
from acp_runtime.ports.workspace import Workspace
from acp_server.settings.settings import Settings
lazy from acp_runtime.workspace.local import LocalWorkspace

type WrapWorkspace = Callable[[LocalWorkspace, SessionEnvironment, Settings], Workspace]


class ClientSetup(Struct, frozen=True):
    progress: ProgressSink
    answers: Mapping[str, Any]  # the capabilities that it answers, by name
    tenant: str | None = None
    max_output_tokens: int | None = None  # of each reply, in place of the providers' own
    on_terminal: bool = False  # stderr is a terminal that may be drawn on
    is_one_shot: bool = False  # it wants a single turn, which waits for slow MCP servers and background subagents
    open_model: Callable[[str], Model] | None = None  # serves `host/...`
    wrap_workspace: WrapWorkspace | None = None
