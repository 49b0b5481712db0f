"""Runs the hooks that match an event, all at once, and combines their outcomes."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
lazy import tempfile

import anyio
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_runtime import system
from acp_runtime.base.claude_code import our_arguments
from acp_runtime.base.concurrency import Later, together
from acp_runtime.ports.hooks import HookCall, HookOutcome
from acp_server.hooks import env_file, process
from acp_server.hooks.input import event_of, input_of, names_to_match
from acp_server.hooks.output import combined, outcome_of, outcome_of_error, outcome_of_untrusted
from acp_server.hooks.process import HookError
from acp_server.settings.hook_matching import ToolCall
from acp_server.settings.hooks import Configuration, Hook
from acp_server.settings.scripts import PROJECT_VARIABLE


class ScriptHooks:
    def __init__(self, configuration: Configuration, environment: Mapping[str, str]) -> None:
        self._configuration, self._environment = configuration, environment
        self.left_out = configuration.left_out

    def may_run(self, call: HookCall) -> bool:
        return bool(self._candidates(call))

    async def fire(self, call: HookCall) -> HookOutcome:
        event, hooks = event_of(call), self._candidates(call)
        if any(hook.matcher.is_regex or hook.condition for hook in hooks):
            chosen = await anyio.to_thread.run_sync(_choose, hooks, call, abandon_on_cancel=True)
        else:
            chosen = _choose(hooks, call)
        hook_input = input_of(call) if chosen else {}
        runs, background = [], []
        for hook, fits in chosen:
            run = partial(self._run, hook, _directory(hook, call), hook_input, fits)
            if hook.handler.in_background:
                background.append(run)
            else:
                runs.append(Later(run))
        await together(runs)
        left_out = self.left_out if event == "SessionStart" else ()
        outcome = combined([HookOutcome(faults=tuple(left_out)), *(run.value for run in runs)])
        outcome = replace(outcome, background=tuple(background))
        if outcome.arguments is None:
            return outcome
        return replace(outcome, arguments=our_arguments(call.tool, outcome.arguments))

    def _candidates(self, call: HookCall) -> list[Hook]:
        """Return the hooks of the call's event, without those whose plain matcher rules them out."""
        hooks = [hook for hook in self._configuration.hooks if hook.event == event_of(call)]
        return [hook for hook in hooks if hook.matcher.is_regex or hook.matcher.admits(names_to_match(call))]

    async def _run(self, hook: Hook, project: str, hook_input: JsonObject, surely_fits: bool) -> HookOutcome:
        if hook.source.changed:
            return outcome_of_untrusted(hook, hook.source.changed)
        line = json.dumps(hook_input, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
        command = {"command": hook.handler.command, "args": list(hook.handler.args or ())}
        if hook.source.scripts and (changed := hook.source.scripts.changed(command)):
            return outcome_of_untrusted(hook, f"{changed[0]} changed since you trusted it")
        try:
            outcome = await self._execute(hook, project, line)
        except HookError as error:
            return outcome_of_error(hook, error)
        except (OSError, ValueError) as error:
            return outcome_of_error(hook, HookError(f"could not be started: {error}"))
        return replace(outcome, decision=None) if outcome.decision == "allow" and not surely_fits else outcome

    async def _execute(self, hook: Hook, project: str, line: bytes) -> HookOutcome:
        env = {**self._environment, "CLAUDE_PROJECT_DIR": project}
        env.pop(env_file.VARIABLE, None)  # it would be that of an agent that started us
        argv = self._argv(hook, project)
        if hook.event != "SessionStart":
            return outcome_of(hook, await process.run(argv, project, env, line, hook.timeout_s))
        with tempfile.TemporaryDirectory() as folder:
            env[env_file.VARIABLE] = os.path.join(folder, "env.sh")
            outcome = outcome_of(hook, await process.run(argv, project, env, line, hook.timeout_s))
            try:
                return replace(outcome, environment=await env_file.variables_set_by(env, project))
            except HookError as error:
                return combined([outcome, outcome_of_error(hook, error)])

    def _argv(self, hook: Hook, project: str) -> list[str]:
        handler = hook.handler
        if handler.args is None:
            return [system.find_shell(self._environment), *system.shell_arguments(handler.command)]
        return [PROJECT_VARIABLE.sub(lambda _: project, word) for word in (handler.command, *handler.args)]


def _directory(hook: Hook, call: HookCall) -> str:
    """Return the hook's directory. For a project's hook that is the trusted folder, where its scripts are."""
    return hook.source.scripts.folder if hook.source.scripts else call.cwd


def _choose(hooks: Sequence[Hook], call: HookCall) -> list[tuple[Hook, bool]]:
    """Return the hooks to run, identical ones once, each with whether it surely fits the call or only may."""
    chosen: dict[Hashable, tuple[Hook, bool]] = {}
    tool_call = ToolCall(call) if call.tool and any(hook.condition for hook in hooks) else None
    for hook in hooks:
        answers = [hook.matcher.admits(names_to_match(call))]
        if hook.condition and answers != [False]:
            answers.append(hook.condition.holds(tool_call, _directory(hook, call)) if tool_call else False)
        key = hook.handler, _directory(hook, call), hook.source.changed
        if False not in answers and (all(answers) or key not in chosen):
            chosen[key] = hook, all(answers)
    return list(chosen.values())
