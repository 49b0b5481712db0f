"""What a hook's exit code and output mean, and what several hooks' answers come to."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject, decode, too_deep
from acp_runtime.ports.hooks import HookOutcome
from acp_server.hooks.process import Exit, HookFault
from acp_server.hooks.schema import Hook

Decision = Literal["allow", "deny", "ask"]

BLOCKING_EXIT = 2
MAX_TEXT_CHARS = 10_000
_STRICTEST_FIRST: tuple[Decision, ...] = "deny", "ask", "allow"
_TOP_LEVEL_DECISIONS: dict[str | None, Decision] = {"block": "deny", "approve": "allow"}
_TAKE_PLAIN_TEXT = "SessionStart", "UserPromptSubmit"
_CANNOT_BLOCK = "SessionStart", "SubagentStart"
_STOPS = "Stop", "SubagentStop"


class _Specific(Struct, frozen=True, rename="camel"):
    hook_event_name: str | None = None
    permission_decision: Decision | None = None
    permission_decision_reason: str | None = None
    updated_input: JsonObject | None = None
    additional_context: str | None = None


class _Answer(Struct, frozen=True, rename="camel"):
    go_on: bool = field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["block", "approve"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


_answers = msgspec.json.Decoder(_Answer)


def outcome_of(hook: Hook, ended: Exit) -> HookOutcome:
    """Raises `HookFault`. Changed arguments are still in Claude Code's terms."""
    try:
        outcome = _from_output(hook, ended)
    except HookFault:
        if ended.code != BLOCKING_EXIT:
            raise
        outcome = HookOutcome()
    if ended.code == BLOCKING_EXIT:
        reason = (outcome.decision == "deny" and outcome.reason) or _clipped(ended.stderr)
        outcome = replace(outcome, decision="deny", reason=reason)
    return _within_powers(hook, outcome)


def outcome_of_fault(hook: Hook, fault: HookFault) -> HookOutcome:
    """The work goes on, unless the hook was set to block when it fails."""
    message = f"The {hook.name} {fault}"
    if hook.handler.on_failure == "continue" or hook.event in _CANNOT_BLOCK:
        return HookOutcome(faults=(message,))
    return _within_powers(hook, HookOutcome(decision="deny", reason=message, faults=(message,)))


def outcome_of_change(hook: Hook, change: str) -> HookOutcome:
    """Ask the user in place of a guard that is no longer trusted, or else any edit to the project would lift it."""
    remedy = "run `acp-server trust` and open the session again"
    outcome = outcome_of_fault(hook, HookFault(f"was not run, because {change}: {remedy}"))
    return (
        outcome
        if outcome.decision
        else _within_powers(hook, replace(outcome, decision="ask", reason=outcome.faults[0]))
    )


def combined(outcomes: Sequence[HookOutcome]) -> HookOutcome:
    """The strictest decision wins. Of several changed inputs, the last in the configuration does."""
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
    )


def _from_output(hook: Hook, ended: Exit) -> HookOutcome:
    takes_text = hook.event in _TAKE_PLAIN_TEXT
    if ended.stdout.startswith("{") and (ended.stdout.endswith("}") or not takes_text):
        return _from_json(hook, ended.stdout)
    if ended.code:
        last_words = (ended.stderr or ended.stdout or "it printed nothing").splitlines()[-1]
        raise HookFault(f"failed with exit code {ended.code}: {_clipped(last_words, 500)}")
    if takes_text or not ended.stdout:
        return HookOutcome(context=_clipped(ended.stdout))
    return HookOutcome(faults=(f"The {hook.name} printed something other than a JSON object, which was ignored",))


def _from_json(hook: Hook, text: str) -> HookOutcome:
    try:
        answer = decode(_answers, text)
    except msgspec.DecodeError as error:
        raise HookFault(f"printed JSON that cannot be used: {_clipped(str(error), 500)}") from None
    specific = answer.hook_specific_output or _Specific()
    if specific.hook_event_name not in (None, hook.event):
        raise HookFault(f"answered for another event, {_clipped(specific.hook_event_name, 100)}")
    if too_deep(specific.updated_input):
        raise HookFault("printed an `updatedInput` that is nested too deeply")
    said = [
        HookOutcome(decision=_TOP_LEVEL_DECISIONS.get(answer.decision), reason=_clipped(answer.reason)),
        HookOutcome(decision=specific.permission_decision, reason=_clipped(specific.permission_decision_reason)),
    ]
    outcome = replace(
        combined(said if hook.event == "PreToolUse" else said[:1]),
        context=_clipped(specific.additional_context),
        arguments=specific.updated_input if hook.event == "PreToolUse" else None,
        halt=None if answer.go_on else _clipped(answer.stop_reason),
        notices=(_clipped(answer.system_message),) if answer.system_message else (),
    )
    # Beside a proper answer, such a key is meant for another agent.
    has_no_effect = replace(outcome, reason="", notices=()) == HookOutcome()
    if has_no_effect and (key := next(_misplaced_keys(msgspec.json.decode(text)), None)):
        raise HookFault(f"printed {_clipped(key, 100)!r} in the wrong place or spelling")
    return outcome


def _misplaced_keys(answer: JsonObject) -> Iterator[str]:
    """Yield the keys that are ours but for their level, case or underscores: a denial in one must not be lost."""
    outer, inner = _Answer.__struct_encode_fields__, _Specific.__struct_encode_fields__
    meaningful = {key.lower() for key in (*outer, *inner)} - {"hookeventname"}  # which a hook that echoes its input has
    for given, known in ((answer, outer), (answer.get("hookSpecificOutput") or {}, inner)):
        yield from (key for key in given if key not in known and key.lower().replace("_", "") in meaningful)


def _within_powers(hook: Hook, outcome: HookOutcome) -> HookOutcome:
    """Without what the hook may not do at its event."""
    if hook.handler.advisory:
        context = "" if hook.event in _STOPS else outcome.context
        return HookOutcome(context=context, notices=outcome.notices, faults=outcome.faults)
    if hook.event in _STOPS and outcome.halt is None and outcome.context:  # the model can only hear it by going on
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
