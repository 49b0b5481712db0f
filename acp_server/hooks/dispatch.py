"""Firing a point: the hooks that match run at once, and their answers become one."""

import json
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_runtime import system
from acp_runtime.claude_code import our_arguments
from acp_runtime.concurrency import Later, together
from acp_runtime.hooks import HookCall, HookOutcome
from acp_server.hooks import process
from acp_server.hooks.answers import combined, outcome_of, outcome_of_change, outcome_of_fault
from acp_server.hooks.process import HookFault
from acp_server.hooks.question import event_of, question_of, subject_of
from acp_server.hooks.shape import Configuration, Hook
from acp_server.settings.project.scripts import PROJECT_VARIABLE


class ScriptHooks:
    def __init__(self, configuration: Configuration, environment: Mapping[str, str]) -> None:
        self._configuration, self._environment = configuration, environment
        self.left_out = configuration.left_out

    async def fire(self, call: HookCall) -> HookOutcome:
        event, names = event_of(call), subject_of(call)
        hooks = [hook for hook in self._configuration.hooks if hook.event == event and hook.matcher.admits(names)]
        question = question_of(call) if hooks else {}
        distinct = {(hook.handler, _project(hook, call)): hook for hook in hooks if _applies(hook, call, question)}
        runs = [Later(partial(self._ask, hook, _project(hook, call), question)) for hook in distinct.values()]
        await together(runs)
        left_out = self.left_out if event == "SessionStart" else ()
        outcome = combined([HookOutcome(faults=tuple(left_out)), *(run.value for run in runs)])
        if outcome.arguments is None:
            return outcome
        return replace(outcome, arguments=our_arguments(call.tool, outcome.arguments))

    async def _ask(self, hook: Hook, project: str, question: JsonObject) -> HookOutcome:
        env = {**self._environment, "CLAUDE_PROJECT_DIR": project}
        line = json.dumps(question, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
        command = {"command": hook.handler.command, "args": list(hook.handler.args or ())}
        if hook.source.scripts and (changed := hook.source.scripts.changed(command)):
            return outcome_of_change(hook, changed[0])
        try:
            try:
                ended = await process.run(self._argv(hook, project), project, env, line, hook.timeout_s)
            except (OSError, ValueError) as error:
                raise HookFault(f"could not be started: {error}") from None
            return outcome_of(hook, ended)
        except HookFault as fault:
            return outcome_of_fault(hook, fault)

    def _argv(self, hook: Hook, project: str) -> list[str]:
        handler = hook.handler
        if handler.args is None:
            return [system.find_shell(self._environment), *system.shell_arguments(handler.command)]
        return [PROJECT_VARIABLE.sub(lambda _: project, word) for word in (handler.command, *handler.args)]


def _project(hook: Hook, call: HookCall) -> str:
    """Where the hook runs. A project's runs where it was trusted, so that its relative paths name those scripts."""
    return hook.source.scripts.folder if hook.source.scripts else call.cwd


def _applies(hook: Hook, call: HookCall, question: JsonObject) -> bool:
    if hook.condition is None:
        return True
    return bool(call.tool) and hook.condition.holds(subject_of(call), question["tool_input"], _project(hook, call))
