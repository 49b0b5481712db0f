"""Setting a session's children to work. The model's tools and the client's requests both come here."""

from contextlib import nullcontext, suppress
from typing import Any

import anyio
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content, Usage, text_of
from acp_protocol.values.progress import Fault, TurnResult
from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.context import Context
from acp_runtime.core.results import offload
from acp_runtime.core.slots import FamilyLimits
from acp_runtime.core.subagents.children import Children
from acp_runtime.core.subagents.provider import ChildSession
from acp_runtime.core.subagents.run import Caller, Run, report, report_id
from acp_runtime.core.subagents.spec import SubagentSpec, options_for, provider_called, unsupported
from acp_runtime.core.toolbox import Toolbox
from acp_runtime.core.turn import Turn, screen_task
from acp_runtime.log import events, repair
from acp_runtime.log.inbox import Item
from acp_runtime.log.state import title_from


def _failed(reason: str, message: str) -> TurnResult:
    return TurnResult("error", "", Usage(), error=Fault(reason, message))


class Subagents:
    def __init__(self, parent: Context, toolbox: Toolbox, children: Children[Any], family: FamilyLimits) -> None:
        self._family, self.cwd = family, parent.cwd
        self._parent, self._journal, self._toolbox = parent, parent.journal, toolbox
        self.children: Children[ChildSession] = children
        self._in_order = KeyedLock()
        self.runs: dict[str, Run] = {}
        self._leaving = False

    async def start(self, spec: SubagentSpec, caller: Caller) -> Run:
        async with self._parent.requests.run():
            options = await options_for(spec, self._parent, self._toolbox)
            prompt = await screen_task(self._parent, spec.prompt, spec.output_schema)
            description = await self._parent.screen.text(spec.description or "", "user")
            options = replace(options, title=title_from(description or text_of(prompt)) or options.agent)
            async with self._journal.held():
                caller.ledger.tree.quota.take()
                with anyio.CancelScope(shield=True):
                    forks = provider_called(self._parent, spec.provider).forks
                    child = await self.children.create(options, forks=forks)
                    run = await self._set_to_work(child, prompt, spec.output_schema, caller)
        return run

    async def send(
        self, subagent: str, content: tuple[Content, ...], caller: Caller, output_schema: JsonObject | None = None
    ) -> Run:
        """Steer a busy child, or start a turn in an idle one."""
        name = self.children.record(subagent).started.provider
        if not (provider := provider_called(self._parent, name)).capabilities.send_message:
            raise unsupported(name, "sendMessage")
        async with self._parent.requests.run(), self._in_order[f"send {subagent}"]:
            if provider.workers:
                await provider.workers.check(self._parent, ())
            if busy := await self._run_of(subagent):
                if await busy.steer(content):
                    return busy
                await busy.result.wait()
            content = await screen_task(self._parent, content, output_schema)
            child = await self.children.open(subagent)
            await self.children.bind(child)
            with anyio.CancelScope(shield=True):
                run = await self._set_to_work(child, content, output_schema, caller)
        return run

    async def wait(self, subagent: str, *, by_model: bool = False) -> TurnResult:
        """The child's latest result. The model is not told again of one that it has fetched."""
        run, note = await self._run_of(subagent), self._note_id(subagent)
        if run:
            run.awaited_by_model += by_model
            try:
                with nullcontext() if by_model else self._family.awaited_by_host():
                    result = await run.result
            finally:
                run.awaited_by_model -= by_model
        else:
            results = (await self.children.journal(subagent)).state.results
            began = self.children.record(subagent).started.child_turn in results
            result = next(reversed(results.values())) if began else _failed("interrupted", "the subagent never started")
        if by_model:
            await self._parent.inbox.withdraw(note)
        return result

    async def cancel(self, subagent: str) -> None:
        """It, and its descendants even if it is idle itself."""
        if run := await self._run_of(subagent):
            run.cancel()
            await run.result.wait()
        for child in self.children:
            if child.id == subagent and subagent not in self.runs:
                await child.stop()

    async def rejoin(self) -> None:
        """Follow the children that an earlier process left with workers, unless another process is doing so."""
        children = self._parent.state.children
        for subagent in [each for each in children if children[each].is_on_worker and each not in self.runs]:
            try:
                if not self._leaving:
                    await self._run_of(subagent)
            except Failure as failure:
                if failure.reason != "session_busy":
                    self._parent.feed.notice_once(f"Subagent {subagent} cannot be followed: {failure.message}")

    async def rebind(self) -> None:
        """Pass on a change of the parent's options. A child that cannot be held to it is stopped."""
        for child in self.children:
            run = self.runs.get(child.id)
            try:
                await self.children.bind(child)
                if run and run.remote:
                    await run.remote.rebind()
            except Failure:
                (run or child).cancel()

    def leave_remote_runs(self) -> None:
        """They go on without this process, and whoever opens the session next follows them."""
        self._leaving = True
        for run in self.runs.values():
            if run.remote:
                run.remote.leave()

    async def stop(self) -> None:
        runs = list(self.runs.values())
        for run in runs:
            run.cancel()
        for run in runs:
            await run.result.wait()
        for child in self.children:
            await child.stop()

    def _note_id(self, subagent: str) -> str:
        return report_id(self.children.record(subagent).started.child_turn)

    async def _run_of(self, subagent: str) -> Run | None:
        if self.children.record(subagent).is_on_worker and subagent not in self.runs:
            async with self._journal.held(), self._in_order[f"follow {subagent}"]:
                if (child := self.children.record(subagent)).is_on_worker and subagent not in self.runs:
                    await self._follow_again(child.started)
        return self.runs.get(subagent)

    async def _follow_again(self, started: events.SubagentStarted) -> None:
        workers = provider_called(self._parent, started.provider).workers
        assert workers
        child = await self.children.open(started.subagent)
        caller = Caller(self._parent.current_ledger(), None, started.call, background=started.call is not None)
        ledger = caller.ledger.child()
        remote = await workers.open_run(self._parent, child, started.child_turn, ledger)
        await self._parent.inbox.withdraw(self._note_id(child.id))  # if that process got so far
        await self._journal.hold()
        self._parent.subscribers.mark_published(child.id, child.state.seq)
        self._parent.feed.emit_unlogged(replace(started, turn=None, call=None, background=True))
        self._launch(Run(child, caller, started.child_turn, ledger, remote.result, anyio.Future(), remote))

    async def _set_to_work(
        self, child: ChildSession, content: tuple[Content, ...], output_schema: JsonObject | None, caller: Caller
    ) -> Run:
        options, turn_id, ledger = child.options, new_id("turn"), caller.ledger.child()
        assert options.lineage
        about = child.id, turn_id, options.lineage.provider, options.depth, options.title or ""
        started = events.SubagentStarted(caller.turn, *about, caller.call, caller.background, options.lineage.remote)
        self._parent.subscribers.mark_published(child.id, child.state.seq)
        if workers := provider_called(self._parent, started.provider).workers:
            remote = await workers.open_run(self._parent, child, turn_id, ledger)
            async with self._journal.held(), self._in_order[f"follow {child.id}"]:
                await remote.begin(content, output_schema)
                await self._announce(started)
                return self._launch(Run(child, caller, turn_id, ledger, remote.result, anyio.Future(), remote))
        child.context.changes.caller_turn = caller.turn
        turn = Turn(Item(turn_id, "prompt", content, output_schema), ledger)
        async with child.journal.held():
            await self._announce(started)
            await child.turns.adopt(turn)
            return self._launch(Run(child, caller, turn_id, ledger, turn.result, anyio.Future()))

    async def _announce(self, started: events.SubagentStarted) -> None:
        """It takes a hold on the journal, which ends with the run."""
        async with self._journal.held():
            await self._journal.record(started)
            await self._journal.hold()

    def _launch(self, run: Run) -> Run:
        self.runs[run.child.id] = run
        self._parent.tasks.start_soon(self._watch, run)
        return run

    async def _watch(self, run: Run) -> None:
        with anyio.CancelScope(shield=True):
            try:
                with nullcontext() if run.caller.call else self._family.awaited_by_host():
                    result = await self._work(run)
            except Failure as failure:
                result = _failed(failure.reason, failure.message)
            await self.children.retire(run.child)
            if result:
                # A remote run can be followed again after a crash, so its report waits until its end is logged.
                async with self._parent.inbox.delivery_lock if run.remote else nullcontext():
                    await self._finish(run, result)
            del self.runs[run.child.id]
            await self._journal.release()
            run.result.return_value = result or _failed("shutdown", "the server is ending; the subagent goes on")

    async def _work(self, run: Run) -> TurnResult | None:
        if not run.remote:
            return await run.work()
        turn = self.children.record(run.child.id).started.turn
        async with self._parent.changes.watching(turn, is_unconfined=True):  # the worker changes our files
            return await run.work()

    async def _finish(self, run: Run, result: TurnResult) -> None:
        subagent, caller = run.child.id, run.caller
        with suppress(Failure):
            if caller.call and result.error == repair.INTERRUPTED:
                await self._parent.inbox.post_note(self._note_id(subagent), repair.interruption_note(subagent))
            elif caller.background and not run.awaited_by_model:
                await self._parent.inbox.post_note(self._note_id(subagent), await self._report(subagent, result))
        turn = caller.turn if caller.turn == self._parent.state.run else None
        cost = run.ledger.spent.cost_usd, run.ledger.spent.estimated
        with suppress(Failure):  # the client is told all the same, and repair closes it in the log
            await self._journal.close(events.SubagentFinished(turn, subagent, result.stop_reason, result.text, *cost))

    async def _report(self, subagent: str, result: TurnResult) -> str:
        if result.stop_reason == "cancelled":  # none of its words, so that a cancel waits for no gate
            return f"Subagent {subagent} was cancelled."
        return await offload(
            self._parent, await self._parent.screen.text_or_placeholder(report(subagent, result, self.cwd), "tool")
        )
