"""The methods that are particular to ACP version 1."""

from acp_protocol.acp.common import (
    AboutSession,
    Authenticate,
    ElicitationCapabilities,
    Extensible,
    ForkSession,
    Implementation,
    NewSession,
    Offered,
    OpenSession,
    PermissionAnswer,
    PermissionOption,
    Select,
    Version,
)
from acp_protocol.acp.content import ContentBlock
from acp_protocol.acp.updates import TokensUsed, ToolCallFields
from acp_protocol.methods import Request
from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.capabilities import Done


class FileCapabilities(Value, frozen=True):
    read_text_file: bool = False
    write_text_file: bool = False


class ClientSessionCapabilities(Value, frozen=True):
    notices: Offered = None
    compaction: Offered = None
    cursors: Offered = None
    token_usage: Offered = None


class AuthCapabilities(Value, frozen=True):
    terminal: bool = False


class ClientCapabilities(Extensible, frozen=True):
    session: ClientSessionCapabilities | None = None
    plan: Offered = None
    subagents: Offered = None
    fs: FileCapabilities | None = None
    terminal: bool = False
    auth: AuthCapabilities | None = None
    elicitation: ElicitationCapabilities | None = None


class Initialize(Extensible, frozen=True):
    protocol_version: Version
    client_capabilities: ClientCapabilities | None = None
    client_info: Implementation | None = None


class Initialized(Value, frozen=True):
    protocol_version: int
    agent_capabilities: JsonObject
    auth_methods: tuple[JsonObject, ...]
    agent_info: Implementation


class SessionMode(Value, frozen=True):
    id: str
    name: str
    description: str | None


class Modes(Value, frozen=True):
    current_mode_id: str
    available_modes: tuple[SessionMode, ...]


class ConfigOption(Select, frozen=True):
    id: str


class SessionOpened(Value, frozen=True):
    modes: Modes
    config_options: tuple[Select, ...] = ()


class SessionCreated(AboutSession, frozen=True):
    modes: Modes
    config_options: tuple[Select, ...] = ()


class SetMode(AboutSession, frozen=True):
    mode_id: str


class Prompt(Extensible, frozen=True):
    session_id: str
    prompt: tuple[ContentBlock, ...]


class Prompted(Value, frozen=True):
    stop_reason: str
    usage: TokensUsed | None = None  # a draft that `token_usage` has replaced


class RequestPermission(AboutSession, frozen=True):
    tool_call: ToolCallFields
    options: tuple[PermissionOption, ...]


INITIALIZE = Request("initialize", Initialize, Initialized)
AUTHENTICATE = Request("authenticate", Authenticate, Done)
LOGOUT = Request("logout", Done, Done)
SESSION_NEW = Request("session/new", NewSession, SessionCreated)
SESSION_FORK = Request("session/fork", ForkSession, SessionCreated)
SESSION_LOAD = Request("session/load", OpenSession, SessionOpened)
SESSION_RESUME = Request("session/resume", OpenSession, SessionOpened)
SESSION_SET_MODE = Request("session/set_mode", SetMode, Done)
SESSION_PROMPT = Request("session/prompt", Prompt, Prompted)

REQUEST_PERMISSION = Request("session/request_permission", RequestPermission, PermissionAnswer)
