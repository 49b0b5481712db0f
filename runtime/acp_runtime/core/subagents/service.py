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
from acp_runtime.core.pipeline import Pipeline
from acp_runtime.core.results import offload
from acp_runtime.core.slots import FamilyLimits
from acp_runtime.core.subagents.children import Children
from acp_runtime.core.subagents.provider import ChildSession
from acp_runtime.core.subagents.run import Caller, Run, after_merge, changes_in_words, report, report_id
from acp_runtime.core.subagents.spec import SubagentSpec, options_for, provider_called, unsupported
from acp_runtime.core.turn import Turn, screen_task
from acp_runtime.log import events, repair
from acp_runtime.log.inbox import Item
from acp_runtime.log.state import title_from
from acp_runtime.ports.checkpoints import NoCheckpoint
lazy from acp_runtime.core.changes.patch import SessionDiff
lazy from acp_runtime.core.subagents import transfer
lazy from acp_runtime.core.subagents.merging import Merge


def _failed(reason: str, message: str) -> TurnResult:
    return TurnResult("error", "", Usage(), error=Fault(reason, message))


class Subagents:
    def __init__(self, parent: Context, pipeline: Pipeline, children: Children[Any], family: FamilyLimits) -> None:
        self._family, self.cwd = family, parent.cwd
        self._parent, self._journal, self._pipeline = parent, parent.journal, pipeline
        self.children: Children[ChildSession] = children
        self._in_order = KeyedLock()
        self.runs: dict[str, Run] = {}
        self._leaving = False
        self._salvaged: set[str] = set()

    async def start(self, spec: SubagentSpec, caller: Caller) -> Run:
        async with self._parent.requests.run():
            options = await options_for(spec, self._parent, self._pipeline.toolbox)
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

    async def go_on(self, caller: Caller) -> Run | None:
        """Go on with the child that a call had set to work, if the call is made again after an approval within it."""
        if not (caller.call and (scope := self._pipeline.scope_of(caller.call)).goes_on_within(caller.call)):
            return None
        caller = replace(caller, answer=scope.answer)
        runs = [child.started for child in self._parent.state.children.values() if child.started.call == caller.call]
        if not runs:
            raise Failure("unknown_approval", "the subagent has been given other work since it asked")
        async with self._parent.requests.run(), self._in_order[f"send {runs[0].subagent}"]:
            child = await self.children.open(runs[0].subagent)
            with anyio.CancelScope(shield=True):
                async with child.journal.held():  # which repairs what a crash has left
                    if paused := child.state.paused:
                        run = await self._set_to_work(child, paused.task, paused.output_schema, caller)
                if not paused:
                    run = await self._end_again(child, replace(runs[0], turn=caller.turn), caller)
        return run

    async def _end_again(self, child: ChildSession, started: events.SubagentStarted, caller: Caller) -> Run:
        """Take up a run whose turn is over, so that its work is merged and reported."""

        async def result() -> TurnResult:
            return replace(child.state.results[started.child_turn], usage=Usage())  # which has been counted

        self._parent.subscribers.mark_published(child.id, child.state.seq)
        await self._announce(started)
        return self._launch(Run(child, caller, started.child_turn, caller.ledger.child(), result, anyio.Future()))

    async def wait(self, subagent: str, *, by_model: bool = False) -> TurnResult:
        """Return a child's latest result, once it is idle. The model gets no note of one that it has fetched."""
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
            if (record := self.children.record(subagent)).started.isolated:
                result = after_merge(result, record.merged or (await self._merge_of(subagent)).outcome())
        if by_model:
            await self._parent.inbox.withdraw(note)
        return result

    async def join_background(self) -> bool:
        """Wait for the children that the model has left working, and return whether there were any."""
        runs = [run for run in self.runs.values() if run.caller.background]
        for run in runs:
            await run.result.wait()
        return bool(runs)

    async def cancel(self, subagent: str) -> None:
        """Cancel a child, and its descendants even if it is idle itself."""
        if run := await self._run_of(subagent):
            run.cancel()
            await run.result.wait()
        for child in self.children:
            if child.id == subagent and subagent not in self.runs:
                await child.stop()

    async def unmerged_work(self, subagent: str) -> SessionDiff:
        if not self.children.record(subagent).started.isolated:
            raise Failure("invalid_input", f"{subagent} is not isolated: its changes are in the files already")
        return await (await self._merge_of(subagent)).patch()

    async def remove_lost_copies(self) -> None:
        """Log what is in the copies of the isolated children that a crash interrupted, and remove the copies."""
        for subagent, record in list(self._parent.state.children.items()):
            was_lost = record.started.isolated and record.stop_reason and record.merged is None
            if was_lost and not record.started.remote and subagent not in self._salvaged:
                self._salvaged.add(subagent)
                with suppress(Failure):
                    async with self._in_order[f"send {subagent}"]:
                        if subagent not in self.runs:
                            child = await self.children.open(subagent)
                            await child.take_over()
                            await self.children.retire(child)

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
        """Stop following the children on workers. They go on, and whoever opens the session next follows them."""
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
        run = self._launch(Run(child, caller, started.child_turn, ledger, remote.result, anyio.Future(), remote))
        if started.is_attempt:  # the turn that would have merged it is over
            run.cancel()

    async def _set_to_work(
        self, child: ChildSession, content: tuple[Content, ...], output_schema: JsonObject | None, caller: Caller
    ) -> Run:
        options, turn_id, ledger = child.options, new_id("turn"), caller.ledger.child()
        assert options.lineage
        about = child.id, turn_id, options.lineage.provider, options.depth, options.title or ""
        started = events.SubagentStarted(
            caller.turn,
            *about,
            caller.call,
            caller.background,
            options.lineage.remote,
            options.lineage.isolated,
            is_attempt=caller.claim_merge is not None,
        )
        self._parent.subscribers.mark_published(child.id, child.state.seq)
        if workers := provider_called(self._parent, started.provider).workers:
            if started.isolated:
                await self._send_files(child, turn_id)
            remote = await workers.open_run(self._parent, child, turn_id, ledger)
            async with self._journal.held(), self._in_order[f"follow {child.id}"]:
                await remote.begin(content, output_schema)
                await self._announce(started)
                return self._launch(Run(child, caller, turn_id, ledger, remote.result, anyio.Future(), remote))
        child.context.changes.caller_turn = caller.turn
        turn = Turn(Item(turn_id, "prompt", content, output_schema, answer=caller.answer), ledger)
        async with child.journal.held():
            await self._announce(started)
            await child.turns.adopt(turn)
            return self._launch(Run(child, caller, turn_id, ledger, turn.result, anyio.Future()))

    async def _send_files(self, child: ChildSession, turn: str) -> None:
        record = self._parent.state.children.get(child.id)
        try:
            await transfer.send(self._parent, child.journal.stored, turn, record.merged_through if record else 0)
        except (NoCheckpoint, OSError) as error:
            raise Failure("no_checkpoint", f"the files cannot be sent to a worker: {error}") from None

    async def _announce(self, started: events.SubagentStarted) -> None:
        """Log a run's start, and hold the journal until the run ends."""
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
                result, merged = await self._merge(run, result)
                # A remote run can be followed again after a crash, so its report waits until its end is logged.
                async with self._parent.inbox.delivery_lock if run.remote else nullcontext():
                    await self._finish(run, result, merged)
            del self.runs[run.child.id]
            await self._journal.release()
            run.result.return_value = result or _failed("shutdown", "the server is ending; the subagent goes on")

    async def _work(self, run: Run) -> TurnResult | None:
        started = self.children.record(run.child.id).started
        if not run.remote or started.isolated:
            return await run.work()
        async with self._parent.changes.watching(started.turn):  # the worker changes our files
            return await run.work()

    async def _merge(self, run: Run, result: TurnResult) -> tuple[TurnResult, events.Merged | None]:
        """Merge an isolated child's work if it has finished, and return its result with what became of the work."""
        started = self.children.record(run.child.id).started
        if not started.isolated:
            return result, None
        try:
            merge, merged = await self._merge_of(run.child.id), None
            claim = run.caller.claim_merge
            if result.stop_reason == "completed" and (claim(run.child.id) if claim else not started.is_attempt):
                with run.merging:
                    merged = await merge.apply(run.caller, started)
        except Failure as failure:
            return replace(_failed(failure.reason, failure.message), text=result.text, usage=result.usage), None
        merged = merged or merge.outcome()
        return after_merge(result, merged), merged

    async def _merge_of(self, subagent: str) -> Merge:
        return await Merge.of(subagent, self._parent, self._pipeline)

    async def _finish(self, run: Run, result: TurnResult, merged: events.Merged | None) -> None:
        subagent, caller = run.child.id, run.caller
        with suppress(Failure):
            is_the_models = caller.call and not self._parent.state.is_in_script(caller.call)
            if is_the_models and result.error == repair.INTERRUPTED:
                await self._parent.inbox.post_note(self._note_id(subagent), repair.interruption_note(subagent))
            elif caller.background and not run.awaited_by_model:
                await self._parent.inbox.post_note(self._note_id(subagent), await self._report(subagent, result))
        turn = caller.turn if caller.turn == self._parent.state.run else None
        cost = run.ledger.spent.cost_usd, run.ledger.spent.estimated
        with suppress(Failure):  # the client is told all the same, and repair closes it in the log
            await self._journal.close(
                events.SubagentFinished(turn, subagent, result.stop_reason, result.text, *cost, merged, result.usage)
            )

    async def _report(self, subagent: str, result: TurnResult) -> str:
        if result.stop_reason == "cancelled":  # none of its words, so that a cancel waits for no gate
            return f"Subagent {subagent} was cancelled.{changes_in_words(result, self.cwd)}"
        return await offload(
            self._parent, await self._parent.screen.text_or_placeholder(report(subagent, result, self.cwd), "tool")
        )
