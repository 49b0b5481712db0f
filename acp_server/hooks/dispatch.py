"""Firing a point: the hooks that match run at once, and their answers become one."""

import json
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_runtime import system
from acp_runtime.base.claude_code import our_arguments
from acp_runtime.base.concurrency import Later, together
from acp_runtime.ports.hooks import HookCall, HookOutcome
from acp_server.hooks import process
from acp_server.hooks.answers import combined, outcome_of, outcome_of_change, outcome_of_fault
from acp_server.hooks.matching import ToolCall
from acp_server.hooks.process import HookFault
from acp_server.hooks.question import event_of, question_of, subject_of
from acp_server.hooks.schema import Configuration, Hook
from acp_server.settings.project.scripts import PROJECT_VARIABLE


class ScriptHooks:
    def __init__(self, configuration: Configuration, environment: Mapping[str, str]) -> None:
        self._configuration, self._environment = configuration, environment
        self.left_out = configuration.left_out

    async def fire(self, call: HookCall) -> HookOutcome:
        event = event_of(call)
        hooks = [hook for hook in self._configuration.hooks if hook.event == event]
        hooks = [hook for hook in hooks if hook.matcher.is_regex or hook.matcher.admits(subject_of(call))]
        if any(hook.matcher.is_regex or hook.condition for hook in hooks):
            chosen = await anyio.to_thread.run_sync(_choose, hooks, call, abandon_on_cancel=True)
        else:
            chosen = _choose(hooks, call)
        question = question_of(call) if chosen else {}
        runs = [Later(partial(self._ask, hook, _project(hook, call), question, fits)) for hook, fits in chosen]
        await together(runs)
        left_out = self.left_out if event == "SessionStart" else ()
        outcome = combined([HookOutcome(faults=tuple(left_out)), *(run.value for run in runs)])
        if outcome.arguments is None:
            return outcome
        return replace(outcome, arguments=our_arguments(call.tool, outcome.arguments))

    async def _ask(self, hook: Hook, project: str, question: JsonObject, surely_fits: bool) -> HookOutcome:
        if hook.source.changed:
            return outcome_of_change(hook, hook.source.changed)
        env = {**self._environment, "CLAUDE_PROJECT_DIR": project}
        line = json.dumps(question, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
        command = {"command": hook.handler.command, "args": list(hook.handler.args or ())}
        if hook.source.scripts and (changed := hook.source.scripts.changed(command)):
            return outcome_of_change(hook, f"{changed[0]} changed since you trusted it")
        try:
            try:
                ended = await process.run(self._argv(hook, project), project, env, line, hook.timeout_s)
            except (OSError, ValueError) as error:
                raise HookFault(f"could not be started: {error}") from None
            outcome = outcome_of(hook, ended)
        except HookFault as fault:
            return outcome_of_fault(hook, fault)
        return replace(outcome, decision=None) if outcome.decision == "allow" and not surely_fits else outcome

    def _argv(self, hook: Hook, project: str) -> list[str]:
        handler = hook.handler
        if handler.args is None:
            return [system.find_shell(self._environment), *system.shell_arguments(handler.command)]
        return [PROJECT_VARIABLE.sub(lambda _: project, word) for word in (handler.command, *handler.args)]


def _project(hook: Hook, call: HookCall) -> str:
    """Where the hook runs. A project's runs where it was trusted, so that its relative paths name those scripts."""
    return hook.source.scripts.folder if hook.source.scripts else call.cwd


def _choose(hooks: Sequence[Hook], call: HookCall) -> list[tuple[Hook, bool]]:
    """Return the hooks to run, identical ones once, each with whether it surely fits the call or only may."""
    chosen: dict[Hashable, tuple[Hook, bool]] = {}
    tool_call = ToolCall(call) if call.tool and any(hook.condition for hook in hooks) else None
    for hook in hooks:
        answers = [hook.matcher.admits(subject_of(call))]
        if hook.condition and answers != [False]:
            answers.append(hook.condition.holds(tool_call, _project(hook, call)) if tool_call else False)
        key = hook.handler, _project(hook, call), hook.source.changed
        if False not in answers and (all(answers) or key not in chosen):
            chosen[key] = hook, all(answers)
    return list(chosen.values())
