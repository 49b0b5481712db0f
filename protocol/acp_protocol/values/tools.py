"""Tools as others see them: what a model is offered, what a gate checks and what a user is shown."""

from typing import Literal

from acp_protocol.values.base import JsonObject, Value

Mode = Literal["plan", "ask", "edit", "auto", "full"]
OUTSIDE_SANDBOX = "Outside the sandbox: "  # starts the title of a request to run a command there


class ToolSpec(Value, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    input_schema: JsonObject


class Access(Value, frozen=True):
    """What one call would touch.

    `read` and `write` name a resolved absolute path, and `execute` a shell command and `network` a host. `host` is a
    tool of the client's that may change things, `external` names an MCP tool, and `none` has no effect outside the
    conversation.
    """

    kind: Literal["none", "read", "write", "execute", "network", "host", "external"]
    target: str = ""
    sandboxed: bool = False  # the command will run inside the OS sandbox, or the path is in that sandbox's own /tmp
    read_only: bool = False  # the command is a line of known readers, and its sandbox lets it write nothing


class Location(Value, frozen=True):
    """A place in a file."""

    path: str
    line: int | None = None


class HostTool(ToolSpec, frozen=True):
    """A tool that the client runs."""

    read_only: bool = False  # it may run in `plan` mode, and beside other such calls
    needs_approval: bool = False  # each call asks first, in every mode


class ToolView(Value, frozen=True):
    """How a call looks to the user. The model never sees it."""

    title: str
    kind: Literal["read", "edit", "search", "execute", "think", "fetch", "other"]
    locations: tuple[Location, ...] = ()


class Diff(Value, frozen=True):
    """A change to one file."""

    path: str
    old_text: str | None  # None for a new file
    new_text: str
    first_line: int | None = 1  # of a large file, the texts are only the region that differs; None if that is cut


class PlanStep(Value, frozen=True):
    """An item of the model's to-do list."""

    content: str
    status: Literal["pending", "in_progress", "completed"]


class ToolFilter(Value, frozen=True, forbid_unknown_fields=True):
    """Which tools a session may use. A name that ends in `*` matches every name with that prefix."""

    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()

    def admits(self, name: str) -> bool:
        return not _names(self.deny, name) and (self.allow is None or _names(self.allow, name))

    def __and__(self, other: ToolFilter) -> ToolFilter:
        deny = tuple(dict.fromkeys(self.deny + other.deny))
        if self.allow is None or other.allow is None:
            return ToolFilter(other.allow if self.allow is None else self.allow, deny)
        both = (name for name in self.allow + other.allow if _names(self.allow, name) and _names(other.allow, name))
        return ToolFilter(tuple(dict.fromkeys(both)), deny)


def _names(patterns: tuple[str, ...], name: str) -> bool:
    return any(name.startswith(each[:-1]) if each.endswith("*") else name == each for each in patterns)
