"""What the pipeline needs from a tool."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from anyio.abc import TaskGroup
from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Approval
from acp_protocol.values.messages import Image, ToolAnswer, ToolUse
from acp_protocol.values.tools import Access, Diff, Mode, PlanStep, ToolSpec, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import BODY_BYTES
from acp_runtime.ports.workspace import FileChange, Launch, Workspace


class ToolError(Failure):
    """A call that cannot be carried out. The model reads the message, so it says how to do better."""

    def __init__(self, message: str) -> None:
        super().__init__("tool_failed", message)


class TextEdit(Struct, frozen=True):
    """A file's text before and after a call, for the check of its syntax at the end of the step."""

    name: str  # as the model knows the file
    old: str | None
    new: str | None


class ToolResult(Struct, frozen=True):
    """What a call produced. The model reads `text` and `images`; the user sees `diffs` and `plan` too."""

    text: str
    outcome: Literal["success", "failure", "timeout"] = "success"
    images: tuple[Image, ...] = ()
    diffs: tuple[Diff, ...] = ()
    plan: tuple[PlanStep, ...] | None = None
    exit_code: int | None = None
    changes: tuple[FileChange, ...] = ()
    edits: tuple[TextEdit, ...] = ()
    seen: dict[str, str] = {}  # by path, the version of each file that the call has read or written
    touched: frozenset[str] = frozenset()  # the paths that its own calls have read or written, for their guides
    fold_above: int | None = None  # for a program's output: past this many bytes, its routine lines are folded
    lasting: bool = False  # it holds instructions, which compaction must not remove
    structured: object = None  # what a script gets in place of the text, if it is not None
    commands: tuple[str, ...] = ()  # shell commands to run, as calls of their own, before the model reads it
    polling: bool = False  # it looked at work that is still going on, so repeating the call is no loop
    answer: str | None = None  # it is the turn's final answer, so the model is not asked for one


class Job(Protocol):
    """A command that goes on after its call has ended."""

    id: str
    launch: Launch
    ended: bool
    exit_code: int | None  # stays None if it is stopped

    async def take_output(self) -> str:
        """Return what it has printed since this was last called."""

    async def send(self, keys: str) -> None:
        """Type at its terminal."""

    def stop(self) -> None: ...

    async def wait(self) -> None:
        """Wait for its end."""

    async def wait_for(self, pattern: str) -> None:
        """Wait until the output that has not been taken matches, or it ends."""

    async def wait_for_pause(self) -> None:
        """Wait until it has printed something and then fallen silent, or it ends."""

    async def stop_leftovers(self) -> None:
        """End what a command such as `server &` has left running."""


class Jobs(Protocol):
    """A session's jobs. Both methods raise a `Failure` that the model can act on."""

    async def start(self, workspace: Workspace, launch: Launch) -> Job: ...

    def get(self, job: str) -> Job: ...


class ToolContext(Struct, frozen=True):
    session_id: str
    agent: str
    turn: str | None
    call: str
    mode: Mode
    cwd: str  # absolute, with links resolved
    roots: tuple[str, ...]  # `cwd` and the session's other directories, resolved too
    environment: Mapping[str, str]  # to add to that of any process that the call starts
    workspace: Workspace
    show: Callable[[str], Awaitable[None]]  # live output, for the user only
    jobs: Jobs
    passes_gate: Callable[[str], Awaitable[bool]]  # whether a file's text may be shown whole and unchanged
    seen: Mapping[str, str] | None  # `State.seen`, or None for a host's own call, which may replace any file
    report: Callable[[str], Awaitable[None]]  # tells both the user and the model, also after the call has ended
    withhold: Callable[[Iterable[str]], None]  # denies tools for the rest of the turn
    approval: Callable[[], Approval | None] = lambda: None  # the user's answer, once they have been asked
    # The calls whose results are in the model's context, newest first. Empty unless the model gets this call's result.
    earlier_results: Callable[[], Iterable[tuple[ToolUse, ToolAnswer]]] = tuple
    max_text_bytes: int = BODY_BYTES  # of a result that can be had in pages. A script takes more than the model


class Part(Struct, frozen=True):
    """One of the things that a call does, as the call of another tool that would do the same."""

    tool: str
    arguments: JsonObject
    access: Access


class Proposal(Struct, frozen=True):
    """A plan for the user to read, and the modes in which they may let it be carried out."""

    text: str
    modes: tuple[Mode, ...]


class Action(Struct, frozen=True):
    """A call whose arguments are valid, ready to be approved and run.

    `preview` is called only when the user is to be asked. Both it and `run` may raise `Failure` or `OSError`,
    and may be cancelled.
    """

    view: ToolView
    access: Access
    run: Callable[[], Awaitable[ToolResult]]
    preview: Callable[[], Awaitable[tuple[Diff, ...]]] | None = None
    full_title: str | None = None  # for the user who is asked, where the view's title leaves something out
    waits_for_host: bool = False
    writes_large_files: bool = False  # they are recorded whatever their size, so that undo covers them
    needs_approval: bool = False  # the user is asked, whatever the mode and the rules allow
    is_approved: bool = False  # the user has asked for it already. The gate and hooks can still refuse it
    proposal: Proposal | None = None  # the user is asked about it, but it also runs if there is nobody to ask
    parts: tuple[Part, ...] = ()  # hooks and the gate judge each, and the user is asked once; `access` is the first's
    output_so_far: Callable[[], Awaitable[ToolResult]] | None = None  # what the model gets if `run` is cancelled

    @property
    def accesses(self) -> list[Access]:
        """All that the call would touch."""
        return [part.access for part in self.parts] or [self.access]


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def parallel(self) -> bool:
        """Whether its calls may overlap with other such calls."""

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        """Check the arguments and resolve paths, reading no file. Raises `ToolError`."""


class ToolSource(Protocol):
    """Tools that come and go while a session lives, such as those of its MCP servers."""

    async def tools(self) -> Sequence[Tool]:
        """Return the current tools, in a stable order. It may wait briefly, and never fails."""

    async def aclose(self) -> None: ...


class SessionEnvironment(Struct, frozen=True):
    """Where a session works, for the adapters that open a workspace or a tool source for it."""

    session_id: str
    root_id: str  # the session that the client opened: this one, or its topmost ancestor
    cwd: str
    roots: Callable[[], tuple[str, ...]]  # its directories as the client spells them, which can change
    environment: Mapping[str, str]  # to add to that of every process
    tasks: TaskGroup
    notify: Callable[[str], None]
    originals: tuple[
        str, ...
    ] = ()  # if `cwd` is an isolated copy: the project's folder, and its other names and copies
