"""The list of sessions, which is the same in ACP and the SDK protocol."""

from acp_protocol.values.base import Value


class ListSessions(Value, frozen=True):
    cwd: str | None = None
    cursor: str | None = None


class SessionInfo(Value, frozen=True):
    """A stored session."""

    session_id: str
    cwd: str
    title: str | None
    updated_at: str


class SessionList(Value, frozen=True):
    sessions: tuple[SessionInfo, ...]
    next_cursor: str | None = None
