"""The Python SDK: run acp-server from a program, with that program's own tools, policy and models.

The values that are used most are here. The rest are in `acp_protocol.values`.
"""

from acp_client.blocking import Client, Session, Subagent, Turn
from acp_client.client import AsyncClient
from acp_client.errors import (
    AcpError,
    Blocked,
    ClientClosed,
    RequestFailed,
    ServerDied,
    SessionBusy,
    UnknownSession,
)
from acp_client.events import Event
from acp_client.results import Result, TurnFailed
from acp_client.session import AsyncSession
from acp_client.subagent import AsyncSubagent
from acp_client.tools import Tool, tool
from acp_client.turn import AsyncTurn
from acp_protocol.acp.content import McpServer
from acp_protocol.sdk.host import CallHostTool
from acp_protocol.values.messages import Image, Usage
from acp_protocol.values.progress import (
    Finished,
    Notice,
    SubagentFinished,
    SubagentStarted,
    Thought,
    Token,
    ToolCall,
    ToolCallFinished,
)
from acp_protocol.values.tools import ToolFilter

__all__ = [
    "AcpError",
    "AsyncClient",
    "AsyncSession",
    "AsyncSubagent",
    "AsyncTurn",
    "Blocked",
    "CallHostTool",
    "Client",
    "ClientClosed",
    "Event",
    "Finished",
    "Image",
    "McpServer",
    "Notice",
    "RequestFailed",
    "Result",
    "ServerDied",
    "Session",
    "SessionBusy",
    "Subagent",
    "SubagentFinished",
    "SubagentStarted",
    "Thought",
    "Token",
    "Tool",
    "ToolCall",
    "ToolCallFinished",
    "ToolFilter",
    "Turn",
    "TurnFailed",
    "UnknownSession",
    "Usage",
    "tool",
]
