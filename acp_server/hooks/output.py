"""Turns a hook's exit code and output into an outcome, and combines the outcomes of several hooks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject, decode, too_deep
from acp_runtime.ports.hooks import HookOutcome
from acp_server.hooks.process import Exit, HookError
from acp_server.settings.hooks import Hook

Decision = Literal["allow", "deny", "ask"]

BLOCKING_EXIT = 2
MAX_TEXT_CHARS = 10_000
_STRICTEST_FIRST: tuple[Decision, ...] = "deny", "ask", "allow"
_TOP_LEVEL_DECISIONS: dict[str | None, Decision] = {"block": "deny", "approve": "allow"}
_TAKE_PLAIN_TEXT = "SessionStart", "UserPromptSubmit"
_CANNOT_BLOCK = "SessionStart", "SubagentStart"
_ANSWER_KEY = re.compile(r'"(?:hookSpecificOutput|decision|continue|systemMessage)"\s*:')
_STOPS = "Stop", "SubagentStop"


class _Specific(Struct, frozen=True, rename="camel"):
    hook_event_name: str | None = None
    permission_decision: Decision | None = None
    permission_decision_reason: str | None = None
    updated_input: JsonObject | None = None
    additional_context: str | None = None


class _Answer(Struct, frozen=True, rename="camel"):
    proceed: bool = field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["block", "approve"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


_answers = msgspec.json.Decoder(_Answer)


def outcome_of(hook: Hook, exited: Exit) -> HookOutcome:
    """Return the outcome of one run, or raise `HookError`. Changed arguments still have Claude Code's names."""
    if hook.handler.async_rewake and exited.code == BLOCKING_EXIT:
        return HookOutcome(context=_clipped(exited.stderr or exited.stdout) or f"the {hook.name} failed", wake=True)
    if hook.handler.in_background:
        return _from_background(hook, exited)
    try:
        outcome = _from_output(hook, exited)
    except HookError:
        if exited.code != BLOCKING_EXIT:
            raise
        outcome = HookOutcome()
    if exited.code == BLOCKING_EXIT:
        reason = (outcome.decision == "deny" and outcome.reason) or _clipped(exited.stderr)
        outcome = replace(outcome, decision="deny", reason=reason)
    return _limited_to_event(hook, outcome)


def outcome_of_error(hook: Hook, fault: HookError) -> HookOutcome:
    """Return the outcome of a hook that failed. It blocks only if it has `onFailure: block`."""
    message = f"The {hook.name} {fault}"
    if hook.handler.on_failure == "continue" or hook.event in _CANNOT_BLOCK or hook.handler.in_background:
        return HookOutcome(faults=(message,))
    return _limited_to_event(hook, HookOutcome(decision="deny", reason=message, faults=(message,)))


def outcome_of_untrusted(hook: Hook, change: str) -> HookOutcome:
    """Return the outcome of a guard that is no longer trusted. It asks the user, or any edit would disable it."""
    remedy = "run `acp-server trust` and open the session again"
    outcome = outcome_of_error(hook, HookError(f"was not run, because {change}: {remedy}"))
    return (
        outcome
        if outcome.decision
        else _limited_to_event(hook, replace(outcome, decision="ask", reason=outcome.faults[0]))
    )


def combined(outcomes: Sequence[HookOutcome]) -> HookOutcome:
    """Merge outcomes into one. The strictest decision wins, and so does the last changed input."""
    decision = next((each for each in _STRICTEST_FIRST if any(outcome.decision == each for outcome in outcomes)), None)
    halts = [outcome.halt for outcome in outcomes if outcome.halt is not None]
    changed = [outcome for outcome in outcomes if outcome.arguments is not None]
    reason = _joined(outcome.reason for outcome in outcomes if outcome.decision == decision)
    if decision == "allow" and changed and changed[-1].decision != "allow":
        decision = None  # what was allowed is not what would run
    return HookOutcome(
        decision=decision,
        reason=reason,
        context=_joined(outcome.context for outcome in outcomes),
        arguments=changed[-1].arguments if changed else None,
        halt=_joined(halts) if halts else None,
        notices=tuple(notice for outcome in outcomes for notice in outcome.notices),
        faults=tuple(fault for outcome in outcomes for fault in outcome.faults),
        environment={name: value for outcome in outcomes for name, value in outcome.environment.items()},
    )


def _from_output(hook: Hook, exited: Exit) -> HookOutcome:
    takes_text, text = hook.event in _TAKE_PLAIN_TEXT, exited.stdout
    is_json_log = "}\n{" in text and not _ANSWER_KEY.search(text)
    if text.startswith("{") and (text.endswith("}") or not takes_text) and not is_json_log:
        return _from_json(hook, text)
    if exited.code:
        raise _failure(exited)
    if takes_text:
        return HookOutcome(context=_clipped(text))
    if _ANSWER_KEY.search(text):  # other plain text is no fault, but a denial must not be lost without a word
        return HookOutcome(faults=(f"The {hook.name} printed other text around its JSON, so the JSON was ignored",))
    return HookOutcome()


def _from_background(hook: Hook, exited: Exit) -> HookOutcome:
    """Return a background hook's text for the model. Its JSON may be all of its output, or one line of it."""
    lines = (line for line in exited.stdout.splitlines() if line.startswith("{") and _ANSWER_KEY.search(line))
    answer = next((line for line in lines if line.rstrip().endswith("}")), exited.stdout)
    if answer.startswith("{") and _ANSWER_KEY.search(answer):
        outcome = _from_json(hook, answer)
        return HookOutcome(context=_joined([outcome.context, *outcome.notices]))
    if exited.code:
        raise _failure(exited)
    return HookOutcome()


def _failure(exited: Exit) -> HookError:
    last_line = (exited.stderr or exited.stdout or "it printed nothing").splitlines()[-1]
    return HookError(f"failed with exit code {exited.code}: {_clipped(last_line, 500)}")


def _from_json(hook: Hook, text: str) -> HookOutcome:
    try:
        answer = decode(_answers, text)
    except msgspec.DecodeError as error:
        raise HookError(f"printed JSON that cannot be used: {_clipped(str(error), 500)}") from None
    specific = answer.hook_specific_output or _Specific()
    if specific.hook_event_name not in (None, hook.event):
        raise HookError(f"answered for another event, {_clipped(specific.hook_event_name, 100)}")
    if too_deep(specific.updated_input):
        raise HookError("printed an `updatedInput` that is nested too deeply")
    decisions = [
        HookOutcome(decision=_TOP_LEVEL_DECISIONS.get(answer.decision), reason=_clipped(answer.reason)),
        HookOutcome(decision=specific.permission_decision, reason=_clipped(specific.permission_decision_reason)),
    ]
    outcome = replace(
        combined(decisions if hook.event == "PreToolUse" else decisions[:1]),
        context=_clipped(specific.additional_context),
        arguments=specific.updated_input if hook.event == "PreToolUse" else None,
        halt=None if answer.proceed else _clipped(answer.stop_reason),
        notices=(_clipped(answer.system_message),) if answer.system_message else (),
    )
    # Beside a proper answer, such a key is meant for another agent.
    has_no_effect = replace(outcome, reason="", notices=()) == HookOutcome()
    if has_no_effect and (key := next(_misplaced_keys(msgspec.json.decode(text)), None)):
        raise HookError(f"printed {_clipped(key, 100)!r} in the wrong place or spelling")
    return outcome


def _misplaced_keys(answer: JsonObject) -> Iterator[str]:
    """Yield the known keys that have the wrong level, case or underscores, so that no denial is lost."""
    outer, inner = _Answer.__struct_encode_fields__, _Specific.__struct_encode_fields__
    meaningful = {key.lower() for key in (*outer, *inner)} - {"hookeventname"}  # which a hook that echoes its input has
    for given, known in ((answer, outer), (answer.get("hookSpecificOutput") or {}, inner)):
        yield from (key for key in given if key not in known and key.lower().replace("_", "") in meaningful)


def _limited_to_event(hook: Hook, outcome: HookOutcome) -> HookOutcome:
    """Return the outcome without the parts that the hook's event does not allow."""
    if hook.handler.in_background:  # one that is no longer trusted
        return HookOutcome(faults=outcome.faults)
    if hook.event in _STOPS and outcome.halt is None and outcome.context:  # the model reads it only if the turn goes on
        outcome = replace(outcome, decision="deny", reason=_joined([outcome.reason, outcome.context]), context="")
    if hook.event in _STOPS and outcome.halt:  # the turn is over anyway, so only the reason is left to show
        outcome = replace(outcome, notices=(*outcome.notices, outcome.halt))
    if hook.event == "PreCompact":
        outcome = replace(outcome, halt=None)
    if outcome.decision != "deny":
        return outcome if hook.event == "PreToolUse" else replace(outcome, decision=None, reason="")
    if hook.event in _CANNOT_BLOCK:
        notice = f"The {hook.name} objected: {outcome.reason or 'it gave no reason'}"
        return replace(outcome, decision=None, reason="", notices=(*outcome.notices, notice))
    return replace(outcome, reason=outcome.reason or f"the {hook.name} gave no reason")


def _clipped(text: str | None, max_chars: int = MAX_TEXT_CHARS) -> str:
    text = text or ""
    return text if len(text) <= max_chars else f"{text[:max_chars]} [cut from {len(text)} characters]"


def _joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
