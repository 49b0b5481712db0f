"""The path of every tool call: validate, filter, hooks, gate, approve, run, screen, offload, classify, log.

A call that is opened is closed exactly once, with its true outcome, whatever happens in between.
"""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import msgspec
from anyio import to_thread
from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject, decode, too_deep
from acp_protocol.values.capabilities import Approval
from acp_protocol.values.messages import Image, Text, ToolUse, text_of
from acp_protocol.values.progress import CallOutcome, ToolOutput
from acp_protocol.values.tools import Access, ToolFilter, ToolView
from acp_runtime.base.advice import LEAVE_TO_USER, NO_REPEAT
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.base.output import BODY_BYTES
from acp_runtime.base.paths import is_within
from acp_runtime.base.text import well_formed
from acp_runtime.core import results
from acp_runtime.core.approval import Deferred, Denied, asking_when_needed, obtain_permission, require_yes
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.deferred_tools import FIND_TOOLS, USE_TOOL, unwrap
from acp_runtime.core.jobs import Jobs
from acp_runtime.core.services import Client
from acp_runtime.core.slots import Slot
from acp_runtime.core.toolbox import Toolbox
from acp_runtime.log import events, repair
from acp_runtime.ports.hooks import HookOutcome, HookPoint
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import Workspace
from acp_runtime.toolkit.arguments import repaired

MAX_SCRIPT_TEXT_BYTES = 1024 * 1024


class InScript(Struct, frozen=True):
    """What sets a script's call apart from the model's. `parent` and `key` are as in `CallOpened`."""

    parent: str
    key: str
    seen: Mapping[str, str]  # the script's own version of `State.seen`


class CallScope(Struct, frozen=True):
    """The turn that makes some calls, with the tools that it may use and the ledger that it charges."""

    turn: str | None
    tool_filter: ToolFilter
    ledger: Ledger
    answer: events.ApprovalAnswered | None = None  # to the deferred request with which the turn goes on
    undone_with: str | None = None  # for a call outside any turn: the turn whose undo takes its changes back
    script: InScript | None = None

    def goes_on_within(self, call: str) -> bool:
        """Return whether a call had begun, and is made again because one within it has now been answered."""
        return self.answer is not None and call in self.answer.within


class Call:
    """One call on its way through the pipeline. If it could not be prepared, it has an `error` and no `action`."""

    def __init__(self, use: ToolUse, scope: CallScope, own_tool: Tool | None) -> None:
        turn, self.undone_with = scope.turn, scope.turn or scope.undone_with
        self.opened = events.CallOpened(turn, use.id, use.name, {}, ToolView(use.name or "unnamed tool", "other"))
        if scope.script:
            self.opened = replace(self.opened, parent=scope.script.parent, key=scope.script.key)
        self.closed = repair.abandon(turn, use.id, "cancelled", running=False)
        self.own_tool = own_tool
        self.action: Action | None = None
        self.error: Exception | None = None
        self.hooks = HookOutcome()
        self.result: ToolResult | None = None
        self.ran = False
        self.approval: Approval | None = None
        self.remarks: list[str] = []  # what hooks and the user said, for the model

    @property
    def touched(self) -> set[str]:
        """The paths that it has read or written."""
        paths = {change.path for change in self.closed.changes} | set(self.result.touched if self.result else ())
        if self.action and self.ran and self.action.access.kind in ("read", "write"):
            paths.add(self.action.access.target)
        return paths


log = logging.getLogger(__name__)
_CANNOT_REWRITE = "it rewrote the arguments, which cannot be done for this call. Use edit_file or write_file."
_objects = msgspec.json.Decoder(JsonObject)


class Pipeline:
    """Runs a session's tool calls. It owns the workspace, and the jobs that calls leave running."""

    def __init__(
        self, context: Context, toolbox: Toolbox, slot: Slot, read_requests: Callable[[], Awaitable[None]]
    ) -> None:
        self._slot, self._read_requests = slot, read_requests
        self.context, self.toolbox = context, toolbox
        self._local: Workspace | None = None
        self._workspace: Workspace | None = None
        self._wrapped_for: Client | None = None
        self.jobs = Jobs(context.tasks, context.feed.emit, context.feed.drain, self._note_end_of_job)
        context.changes.has_jobs = lambda: bool(self.jobs.running) or context.hooks.has_background_work
        context.changes.job_lines = lambda: [self.jobs.get(job).launch.line for job in self.jobs.running]
        self._running: dict[str, anyio.CancelScope] = {}
        self._scopes: dict[str, CallScope] = {}  # of the running calls

    @property
    def workspace(self) -> Workspace:
        """The workspace, as the answering client offers it. It is opened for the first call."""
        context, client = self.context, self.context.subscribers.clients.answering
        if self._workspace is None or self._wrapped_for is not client:
            self._local = self._local or context.services.open_workspace(context.where)
            self._workspace, self._wrapped_for = context.services.wrap_workspace(self._local, context.where), client
        return self._workspace

    async def run(self, use: ToolUse, scope: CallScope, tool: Tool | None = None) -> Call:
        """Run one call and log it. A tool's failure is the call's outcome, and is not raised.

        With a `tool`, the call is the runtime's own, and no tool filter applies to it.
        """
        context, call = self.context, Call(use, scope, tool)
        try:
            await self._prepare(call, _parse(use.arguments), scope)
        except Exception as error:
            call.error = error
        await context.journal.record(call.opened if scope.turn else await results.screened_call(context, call.opened))
        try:
            outcome, call.result = await self._attempt(call, scope)
            call.closed = results.unscreened(replace(call.closed, outcome=outcome), call.result)
            call.closed = await results.screened(context, call.closed, call.result, for_script=bool(scope.script))
            if call.ran and outcome != "deferred":
                call.closed = await self._after_hooks(call, call.result)
                call.closed = replace(
                    call.closed, verdict=await results.classify(context, call.opened.tool, call.closed)
                )
        finally:
            if call.result is None and context.interrupted:
                call.closed = repair.abandon(scope.turn, use.id, "interrupted", running=call.ran)
            if call.ran and call.closed.outcome in ("cancelled", "interrupted") and call.action:
                call.closed = await results.with_output_so_far(context, call.closed, call.action)
            shown = replace(call.closed, diffs=call.result.diffs) if call.result else call.closed
            await context.journal.close(call.closed, shown)
        return call

    def scope_of(self, call: str) -> CallScope:
        """Return the scope of a running call, for the calls that it makes in turn."""
        return self._scopes[call]

    def cancel(self, call: str) -> bool:
        """Begin to stop a running call, and say whether there was one. Its turn goes on."""
        if scope := self._running.get(call):
            scope.cancel()
        return scope is not None

    async def aclose(self) -> None:
        await self.jobs.aclose()
        await self.context.changes.look_at_jobs()
        if self._workspace:
            await self._workspace.aclose()

    async def _note_end_of_job(self, note: str) -> None:
        await self._leave_note(note)
        await self.context.changes.look_at_jobs()

    async def _leave_note(self, note: str) -> None:
        with suppress(Failure):  # the session was deleted, or its store has failed: there is nobody to tell
            await self.context.inbox.post_note(
                new_id("note"), await self.context.screen.text_or_placeholder(note, "tool")
            )

    async def _report(self, message: str) -> None:
        self.context.feed.notice(message)
        await self._leave_note(message)

    async def _prepare(self, call: Call, arguments: JsonObject, scope: CallScope) -> None:
        """Find the tool, check its arguments and run PreToolUse hooks. Nothing is changed yet."""
        context, name, tool = self.context, call.opened.tool, call.own_tool
        if name == USE_TOOL.name:
            name, arguments = unwrap(repaired(arguments, USE_TOOL.input_schema))
        call.opened = replace(call.opened, tool=name, arguments=arguments)
        tool_filter = ToolFilter() if tool else scope.tool_filter & context.options.tool_filter & self.toolbox.withheld
        if (tool := tool or await self.toolbox.find(name)) is None:
            known = ", ".join(spec.name for spec in self.toolbox.offer(scope.tool_filter, context.state.config))
            raise ToolError(f"There is no tool called {name!r}. The tools are: {known}.")
        if not tool_filter.admits(name) and name != FIND_TOOLS:
            raise Denied(f"this session may not use {name}")
        arguments = repaired(arguments, tool.spec.input_schema)  # first, so that hooks and the gate judge what will run
        call.opened = replace(call.opened, arguments=arguments)
        tool_context = replace(self._tool_context(call.opened.call, scope), approval=lambda: call.approval)
        action = tool.prepare(arguments, tool_context)
        call.opened = replace(call.opened, view=action.view)
        require_folders(action.access, tool_context.roots)
        changes_nothing = action.access.read_only or action.access.kind in ("none", "read", "network")
        if context.options.mode != "plan" or changes_nothing:
            call.hooks = await self._fire("PreToolUse", call, action)
        if call.hooks.decision == "deny" or context.hooks.halt:
            raise Denied(f"a hook blocked the call: {call.hooks.reason or context.hooks.halt}")
        if call.hooks.arguments is not None:
            action = tool.prepare(call.hooks.arguments, tool_context)
            call.opened = replace(call.opened, arguments=call.hooks.arguments, view=action.view)
        for part in action.parts:
            if not ToolFilter(deny=tool_filter.deny).admits(part.tool):
                raise Denied(f"this session may not use {part.tool}, nor do the same with {name}")
        call.action = asking_when_needed(context, call.opened, action)

    async def _fire(self, point: HookPoint, call: Call, action: Action, **details: Any) -> HookOutcome:
        """Run the hooks for a call and for each of its parts, and return what they said together."""
        opened = call.opened
        fire = partial(self.context.hooks.fire, point, call=opened.call, **details)
        whole = await fire(tool=opened.tool, arguments=opened.arguments)
        if not action.parts or (point == "PreToolUse" and whole.decision == "deny"):
            return whole
        if whole.arguments is not None:  # the parts that run must be those that the hooks see
            return HookOutcome(decision="deny", reason=_CANNOT_REWRITE)
        return _combined(whole, [await fire(tool=part.tool, arguments=part.arguments) for part in action.parts])

    def _tool_context(self, call: str, scope: CallScope) -> ToolContext:
        context, history = self.context, self.context.state.history
        seen = scope.script.seen if scope.script else context.state.seen

        async def show(text: str) -> None:
            context.feed.emit(ToolOutput(call, text, run=scope.turn))
            await context.feed.drain()

        return ToolContext(
            session_id=context.id,
            agent=context.options.agent,
            turn=scope.turn,
            call=call,
            mode=context.options.mode,
            cwd=context.cwd,
            roots=context.roots,
            environment=context.hooks.environment | context.environment(scope.ledger),
            workspace=self.workspace,
            show=show,
            jobs=self.jobs,
            passes_gate=partial(context.screen.passes, origin="diff"),
            seen=seen if scope.turn else None,
            report=self._report,
            withhold=self.toolbox.withhold,
            earlier_results=history.answered_calls if history.awaits(call) else tuple,
            max_text_bytes=MAX_SCRIPT_TEXT_BYTES if scope.script else BODY_BYTES,
        )

    async def _attempt(self, call: Call, scope: CallScope) -> tuple[CallOutcome, ToolResult]:
        """Get permission and run the call, turning any error into an outcome."""
        call_id = call.opened.call
        try:
            if call.action is None:
                raise call.error or AssertionError()
            await self._read_requests()  # another process may have cancelled the turn, or lowered the mode
            await anyio.lowlevel.checkpoint_if_cancelled()
            await self._permit(call, scope)
            await anyio.lowlevel.checkpoint_if_cancelled()
            self._scopes[call_id] = scope
            with anyio.CancelScope() as self._running[call_id]:
                await self._run_watched(call, call.action)
            if call.result:
                return call.result.outcome, call.result
            return "cancelled", ToolResult(f"The user cancelled this call while it ran.{NO_REPEAT}")
        except Deferred:
            return "deferred", ToolResult("The call waits for approval.")
        except Denied as denial:
            return "denied", ToolResult(denial.message)
        except (Failure, OSError) as error:
            if call.result:  # the tool is done, and only the record of its changes has failed
                return call.result.outcome, call.result
            return "failure", ToolResult(str(error))
        except Exception as error:
            log.exception("the tool %r failed", call.opened.tool)
            return "failure", ToolResult(f"The tool failed unexpectedly: {error!r}")
        finally:
            self._running.pop(call_id, None)
            self._scopes.pop(call_id, None)

    async def _run_watched(self, call: Call, action: Action) -> None:
        """Run a call and set its result. If it may write, record what it changes, and show a command's diffs."""
        turn, call_id, access = call.opened.turn, call.opened.call, action.access
        require_folders(access, self.context.roots)  # again, since an approval can take hours
        paths = {each.target for each in action.accesses} if access.kind == "write" else ()
        line = access.target if access.kind == "execute" else ""
        watching = self.context.changes.watching(
            call.undone_with, paths, line=line, takes_large=action.writes_large_files
        )
        async with watching if _may_write(access) else nullcontext() as span:
            await self.context.journal.record(events.CallRunning(turn, call_id))
            call.closed, call.ran = repair.abandon(turn, call_id, "cancelled", running=True), True
            call.result = result = await self._run_action(action)
            call.closed = results.unscreened(replace(call.closed, outcome=result.outcome), result)
            if span:
                span.result = result
        if span and span.changes and not result.diffs:
            call.result = replace(result, diffs=await to_thread.run_sync(span.diffs))

    async def _permit(self, call: Call, scope: CallScope) -> None:
        """Get permission for a call, and prepare it again if the user has changed its arguments."""
        assert call.action
        context, answer = self.context, scope.answer
        if answer and answer.call == call.opened.call:
            require_yes(answer.approval)
            call.approval = answer.approval if answer.accesses == tuple(call.action.accesses) else None
        elif scope.goes_on_within(call.opened.call):
            call.approval = Approval(approved=True)  # when it began
        elif context.root.state.can_resume_at(call.opened.call):
            raise Deferred
        call.approval = await obtain_permission(context, call.opened, call.action, call.hooks, call.approval)
        if call.approval and call.approval.arguments is not None:
            await self._prepare(call, call.approval.arguments, scope)
            await obtain_permission(context, call.opened, call.action, call.hooks, call.approval)

    async def _run_action(self, action: Action) -> ToolResult:
        if action.waits_for_host:
            return await self._slot.while_host_works(action.run)
        if action.access.kind in ("read", "network"):  # these overlap, and each may hold descriptors
            async with self._slot.family.lookups:
                return await action.run()
        return await action.run()

    async def _after_hooks(self, call: Call, result: ToolResult) -> events.CallClosed:
        """Run PostToolUse hooks, and return the result with what the hooks and the user said."""
        assert call.action
        after = await self._fire(
            "PostToolUse", call, call.action, text=result.text, success=call.closed.outcome == "success"
        )
        said = [f"[A hook says: {text}]" for text in (call.hooks.context, after.reason, after.context) if text]
        if call.approval and call.approval.arguments is not None:
            said.append(f"[The user changed the arguments to: {msgspec.json.encode(call.approval.arguments).decode()}]")
        if call.approval and call.approval.reason:
            said.append(f"[The user approved this, and said: {call.approval.reason}]")
        call.remarks = said
        if call.opened.parent:  # a script would take them for a part of the result
            return call.closed
        text = Text("\n".join([text_of(call.closed.content), *said]))
        images = (part for part in call.closed.content if isinstance(part, Image))
        return replace(call.closed, content=(text, *images)) if said else call.closed


def _combined(whole: HookOutcome, parts: list[HookOutcome]) -> HookOutcome:
    """Return the strictest decision. Allowing some of a call's parts does not allow the call."""
    if any(part.arguments is not None for part in parts):
        return HookOutcome(decision="deny", reason=_CANNOT_REWRITE)
    outcomes = [whole, *parts]
    objections = [each for decision in ("deny", "ask") for each in outcomes if each.decision == decision]
    allowed = whole.decision or ("allow" if all(part.decision == "allow" for part in parts) else None)
    return HookOutcome(
        decision=objections[0].decision if objections else allowed,
        reason="\n".join(dict.fromkeys(each.reason for each in objections if each.reason)),
        context="\n".join(dict.fromkeys(each.context for each in outcomes if each.context)),
    )


def _parse(arguments: str) -> JsonObject:
    try:
        parsed = decode(_objects, arguments.strip() or "{}")
    except msgspec.DecodeError as error:
        raise ToolError(f"The arguments must be one JSON object: {error}") from None
    if too_deep(parsed):
        raise ToolError("The arguments are nested too deeply.")
    return parsed


def _may_write(access: Access) -> bool:
    return access.kind in ("write", "execute", "external", "host") and not access.read_only


def require_folders(access: Access, roots: Sequence[str]) -> None:
    """Refuse a call that needs one of the session's directories, if that has moved or gone.

    A write or a command would make the directory again, and the work would be where the user does not look for it.
    """
    cwd = roots[0]
    for root in roots:
        is_inside = access.kind in ("read", "write") and is_within(access.target, root)
        is_needed = is_inside or access.kind == "execute" or (access.kind == "write" and root == cwd)
        if is_needed and not os.path.isdir(root):
            remedy = "at the project's new place" if root == cwd else "with the directories that it should have"
            raise ToolError(
                f"The directory {well_formed(root)} was moved or deleted, so nothing was done. "
                f"It must be restored, or this session reopened {remedy}.{LEAVE_TO_USER}"
            )
