"""The methods, and parts of methods, that are the same in both versions of ACP."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from acp_protocol.acp.content import McpServer
from acp_protocol.methods import Notification, Request
from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.capabilities import Done
from acp_protocol.values.messages import Text
from acp_protocol.values.sessions import ListSessions

SDK_EXTENSION = "dev.acp-server/sdk"  # the key in `_meta` of the capabilities that an acp-server advertises

Version = Annotated[int, Meta(ge=0, le=65535)]
Offered = JsonObject | None  # a capability: an object if it is there


class Extensible(Value, frozen=True, kw_only=True):
    meta: Any = field(default=None, name="_meta")

    def extra(self, key: str) -> Any:
        return self.meta.get(key) if isinstance(self.meta, dict) else None


class Implementation(Value, frozen=True):
    name: str
    version: str = ""


class ListedSession(Value, frozen=True):
    session_id: str
    cwd: str
    updated_at: str
    title: str | None = None


class Sessions(Value, frozen=True):
    sessions: tuple[ListedSession, ...]
    next_cursor: str | None = None


class ElicitationCapabilities(Value, frozen=True):
    form: Offered = None


class Authenticate(Value, frozen=True):
    method_id: str


class AuthStatus(Value, frozen=True):
    state: Literal["authenticated", "unauthenticated", "not_required"]
    accounts: tuple[JsonObject, ...] = ()


class SystemPrompt(Value, frozen=True):
    mode: Literal["append", "override"]
    content: Annotated[tuple[Text, ...], Meta(min_length=1)]


class Setup(Value, frozen=True, kw_only=True):
    additional_directories: tuple[str, ...] = ()
    system_prompt: SystemPrompt | None = None


class NewSession(Setup, frozen=True):
    cwd: str
    mcp_servers: tuple[McpServer, ...] = ()


class OpenSession(Setup, frozen=True):
    session_id: str
    cwd: str
    mcp_servers: tuple[McpServer, ...] = ()


class ForkSession(OpenSession, frozen=True):
    cursor_id: str | None = None


class AboutSession(Value, frozen=True):
    session_id: str


class SetTitle(AboutSession, frozen=True):
    title: str


class TitleSet(Value, frozen=True):
    title: str


class Choice(Value, frozen=True):
    value: str
    name: str
    description: str | None = None


class Select(Value, frozen=True, tag="select"):
    """A config option, but for its id, which each version calls differently."""

    name: str
    category: str
    current_value: str
    options: tuple[Choice, ...]


class SetConfigOption(AboutSession, frozen=True):
    config_id: str
    value: str
    type: Literal["id"] | None = None


class ConfigOptions(Value, frozen=True):
    config_options: tuple[Select, ...]


class SessionNotification(AboutSession, frozen=True):
    update: Any


class PermissionOption(Value, frozen=True):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once", "reject_always"]


class PermissionOutcome(Value, frozen=True):
    outcome: str
    option_id: str | None = None


class PermissionAnswer(Value, frozen=True):
    outcome: PermissionOutcome


class Elicit(AboutSession, frozen=True, tag_field="mode", tag="form"):
    message: str
    requested_schema: JsonObject
    tool_call_id: str | None = None


class Elicited(Value, frozen=True):
    action: str
    content: JsonObject | None = None


AUTH_STATUS = Request("auth/status", Done, AuthStatus)
SESSION_LIST = Request("session/list", ListSessions, Sessions)
SESSION_CLOSE = Request("session/close", AboutSession, Done)
SESSION_DELETE = Request("session/delete", AboutSession, Done)
SESSION_SET_TITLE = Request("session/set_title", SetTitle, TitleSet)
SESSION_SET_CONFIG_OPTION = Request("session/set_config_option", SetConfigOption, ConfigOptions)
SESSION_CANCEL = Notification("session/cancel", AboutSession)

SESSION_UPDATE = Notification("session/update", SessionNotification)
ELICIT = Request("elicitation/create", Elicit, Elicited)
