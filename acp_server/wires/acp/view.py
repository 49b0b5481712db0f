"""What a client has been told of one session, as far as later updates depend on it."""

from msgspec import Struct

from acp_protocol.acp.updates import State, ToolSession, ToolTerminal
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_server.wires.dialect import error_code

STOP_REASONS = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "error": "error",
    "max_tokens": "max_tokens",
    "max_steps": "max_turn_requests",
    "budget": "max_turn_requests",
    "awaiting_approval": "end_turn",
    "goal_unmet": "max_turn_requests",
    "refusal": "refusal",
}


class Call(Struct):
    opened: progress.ToolCall
    running: bool = False
    output: str = ""  # the end of what was shown while it ran
    embeds: tuple[ToolTerminal | ToolSession, ...] = ()

    @property
    def command(self) -> str | None:
        """The command line, if this is a call of `shell`."""
        command = self.opened.arguments.get("command") if self.opened.tool == "shell" else None
        return command if isinstance(command, str) else None

    @property
    def has_terminal(self) -> bool:
        return any(isinstance(each, ToolTerminal) for each in self.embeds)


class View(Struct):
    id: str
    cwd: str
    is_linked: bool = False  # `cwd` leads through a link
    live: bool = True  # a replay has views of its own
    parent: View | None = None
    started: progress.SubagentStarted | None = None  # of a child
    working: bool = False
    works_elsewhere: bool = False  # another process was in a turn when it was opened here
    questions: int = 0  # that wait for the user
    stop_reason: str | None = None  # in ACP's words
    error: progress.Error | None = None
    anchor: JsonObject | None = None  # the place after the turn's latest message or call
    messages: set[str] = set()  # the ids of the turn's replies and thoughts
    reply_was_voided: bool = False  # just now, after some of it was sent; a notice follows with the reason
    calls: dict[str, Call] = {}  # those that are open
    jobs: dict[str, progress.JobStarted] = {}
    children: dict[str, View] = {}  # those at work

    @property
    def root(self) -> View:
        return self.parent.root if self.parent else self

    @property
    def title(self) -> str:
        return self.started.title if self.started else ""

    @property
    def is_detached(self) -> bool:
        """Whether it is a child for which no tool call waits."""
        return self.started is not None and (self.started.background or self.started.call is None)

    @property
    def state(self) -> State:
        if self.works_elsewhere or (self.working and not self.live):
            return State("unknown")
        if self.working:
            return State("requires_action" if self.questions else "running")
        if self.stop_reason != "error" or self.error is None:
            return State("idle", self.stop_reason)
        reason, message = self.error.reason, " ".join(self.error.message.split())
        return State("idle", "error", {"code": error_code(reason), "message": message, "data": {"reason": reason}})

    def descendants(self) -> list[View]:
        """Return the running subagents at every depth, each after its parent."""
        return [each for child in self.children.values() for each in (child, *child.descendants())]
