"""A script's calls of tools: each goes through the pipeline, unless an earlier run of the script has finished it."""

import hashlib
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_protocol.values.messages import ToolUse, text_of
from acp_protocol.values.tools import ToolFilter
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.core.deferred_tools import USE_TOOL
from acp_runtime.core.pipeline import Call, CallScope, InScript, Pipeline
from acp_runtime.core.schedule import CallOrder
from acp_runtime.core.screening import WITHHELD
from acp_runtime.core.scripts.interpreter import Answer, Answers
from acp_runtime.core.scripts.resumption import Progress
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.subagents.tools import DELEGATE
from acp_runtime.core.toolbox import RUN_CODE
from acp_runtime.log.events import CallClosed
from acp_runtime.ports.mcp import MCP_PREFIX
from acp_runtime.ports.tool import TextEdit, ToolError

MAX_CALLS = 5000
MAX_OPEN_CALLS = 256  # the rest wait their turn
MAX_ARGUMENT_BYTES = 4 * 1024 * 1024  # of one call
MAX_TOTAL_BYTES = 256 * 1024 * 1024  # of all arguments and results, since the log keeps them

_CONTROL = "subagent_control"
_NOT_NESTED = ToolFilter(deny=(RUN_CODE,))


class ScriptCalls:
    """The tools as the functions of one run of a script. Its calls run in `tasks`."""

    def __init__(
        self, pipeline: Pipeline, subagents: Subagents, progress: Progress, answers: Answers, tasks: TaskGroup
    ) -> None:
        self._pipeline, self._subagents, self._context = pipeline, subagents, pipeline.context
        self._progress, self._answers, self._tasks = progress, answers, tasks
        scope = pipeline.scope_of(progress.started.call)
        self._scope = replace(scope, tool_filter=scope.tool_filter & _NOT_NESTED)
        # A tool that has gone since an earlier run can still be answered from the log.
        tools = *progress.tools, *(spec.name for spec in pipeline.toolbox.specs(_NOT_NESTED))
        self._names = {re.sub(r"\W", "_", name): name for name in tools}
        self._seen = dict(self._context.state.seen)  # what the script reads, the model has not seen
        self._order = CallOrder(pipeline.toolbox)
        self._put_off: set[anyio.Event] = set()  # the calls that wait for approval, or behind one that does
        self._open = anyio.Semaphore(MAX_OPEN_CALLS, fast_acquire=True)
        self._times: Counter[str] = Counter()  # that each distinct call was made
        self._count = self._bytes = 0
        self.remarks: dict[str, None] = {}  # for the model, without repeats
        self.edits: dict[str, TextEdit] = {}  # by file, from its first text to its last
        self.touched: set[str] = set()

    def has(self, name: str) -> bool:
        toolbox = self._pipeline.toolbox
        if toolbox.mcp and (name.startswith(MCP_PREFIX) or name == USE_TOOL.name):  # its server may still be starting
            return True
        return name != RUN_CODE and (name in self._names or toolbox.get(name) is not None)

    async def begin(self, number: int, name: str, arguments: dict[str, Any]) -> None:
        self._count += 1
        if self._count > MAX_CALLS:
            raise ToolError(f"A script may make {MAX_CALLS:,} calls.")
        name = name if self._pipeline.toolbox.get(name) else self._names.get(name, name)
        try:
            encoded = msgspec.json.encode(arguments)
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"The arguments of {name} must be JSON values: {error}") from None
        if len(encoded) > MAX_ARGUMENT_BYTES:
            raise ToolError(f"The arguments of a call may have {MAX_ARGUMENT_BYTES >> 20} MiB.")
        self._add_bytes(len(encoded))
        key = self._key(name, encoded)
        if finished := self._progress.finished.get(key):
            self._answers.add_logged(finished.position, number, await self._answer_from(finished.closed))
            return
        use = ToolUse(self._progress.put_off.get(key) or new_call_id(), name, encoded.decode())
        self._answers.expect()
        self._tasks.start_soon(self._run, number, use, key, *self._order.place(name))

    def _key(self, name: str, arguments: bytes) -> str:
        """Return what identifies a call in every run of the script, even if concurrent calls come in another order."""
        digest = hashlib.sha256(b"%s %s" % (name.encode(), arguments)).hexdigest()[:24]
        self._times[digest] += 1
        return f"{digest}-{self._times[digest]}"

    async def _run(self, number: int, use: ToolUse, key: str, after: list[anyio.Event], ended: anyio.Event) -> None:
        for earlier in after:
            if not earlier.is_set():
                await earlier.wait()
        scope = replace(self._scope, script=InScript(self._progress.started.call, key, self._seen))
        call = None
        if self._put_off.isdisjoint(after):
            async with self._open:
                await self._context.feed.drain()
                call = await self._call(use, key, scope)
        if call is None or call.closed.outcome == "deferred":
            self._put_off.add(ended)
            self._answers.put_off()
        else:
            self._take_note_of(call, key)
            self._answers.add(number, await self._answer_from(call.closed))
        ended.set()

    async def _call(self, use: ToolUse, key: str, scope: CallScope) -> Call:
        """Run a call. If an earlier run left a subagent that has finished all the same, only fetch its report."""
        child = self._progress.children.get(key) if use.name == DELEGATE else None
        if child and await self._has_completed(child):
            waiting = ToolUse(use.id, _CONTROL, msgspec.json.encode({"id": child, "action": "wait"}).decode())
            return await self._pipeline.run(waiting, scope, self._pipeline.toolbox.get(_CONTROL))
        return await self._pipeline.run(use, scope)

    async def _has_completed(self, subagent: str) -> bool:
        with suppress(Failure):
            return (await self._subagents.wait(subagent, by_model=True)).stop_reason == "completed"
        return False

    def _take_note_of(self, call: Call, key: str) -> None:
        self.remarks |= dict.fromkeys(call.remarks)
        self.touched |= call.touched
        if key in self._progress.begun and call.ran and call.action:
            access = call.action.access
            if access.kind not in ("none", "read", "network") and not access.read_only:
                remark = f"[This call had been cut off while it ran, and ran again: {call.opened.view.title}]"
                self.remarks[remark] = None
        for edit in call.result.edits if call.result else ():
            self.edits[edit.name] = replace(self.edits.get(edit.name, edit), new=edit.new)

    async def _answer_from(self, closed: CallClosed) -> Answer:
        self._seen |= closed.seen
        text = text_of(closed.content)
        stored = await self._context.journal.stored.artifact(closed.returned) if closed.returned else None
        self._add_bytes(len(stored or text))
        if closed.outcome != "success" or text == WITHHELD:
            return {"exception": RuntimeError(text)}
        try:
            return {"return_value": msgspec.json.decode(stored) if stored else text}
        except msgspec.DecodeError:
            return {"exception": RuntimeError("The result is no longer JSON after the security gate has redacted it.")}

    def _add_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > MAX_TOTAL_BYTES:
            raise ToolError(f"A script's calls may take and return {MAX_TOTAL_BYTES >> 20} MiB in all.")
