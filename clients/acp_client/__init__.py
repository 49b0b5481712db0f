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
from acp_client.providers import (
    ApprovalProvider,
    BudgetProvider,
    ContextProvider,
    CredentialsProvider,
    DefinitionsProvider,
    ExperienceProvider,
    LearningProvider,
    MemoryProvider,
    ModelProvider,
    OutcomeProvider,
    QuestionsProvider,
    SecurityProvider,
)
from acp_client.results import Result, TurnFailed
from acp_client.session import AsyncSession
from acp_client.subagent import AsyncSubagent
from acp_client.tools import Tool, tool
from acp_client.turn import AsyncTurn
from acp_protocol.acp.content import McpServer
from acp_protocol.sdk.host import CallHostTool
from acp_protocol.values.capabilities import Approval, RequestApproval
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
    Voided,
)
from acp_protocol.values.tools import ToolFilter

__all__ = [
    "AcpError",
    "Approval",
    "ApprovalProvider",
    "AsyncClient",
    "AsyncSession",
    "AsyncSubagent",
    "AsyncTurn",
    "Blocked",
    "BudgetProvider",
    "CallHostTool",
    "Client",
    "ClientClosed",
    "ContextProvider",
    "CredentialsProvider",
    "DefinitionsProvider",
    "Event",
    "ExperienceProvider",
    "Finished",
    "Image",
    "LearningProvider",
    "McpServer",
    "MemoryProvider",
    "ModelProvider",
    "Notice",
    "OutcomeProvider",
    "QuestionsProvider",
    "RequestApproval",
    "RequestFailed",
    "Result",
    "SecurityProvider",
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
    "Voided",
    "tool",
]
