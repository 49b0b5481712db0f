"""Wherever a crash cuts a log, repair leaves a history that a strict API takes."""

from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.messages import AssistantMessage, Text, ToolMessage, ToolUse, Usage, UserMessage
from acp_protocol.values.tools import ToolView
from acp_runtime.log import events, repair
from acp_runtime.log.state import State


@st.composite
def logs(draw):
    log = []
    for turn in map(str, range(draw(st.integers(1, 3)))):
        log += [events.TurnStarted(turn, "general"), events.Said(turn, turn, (Text(f"prompt {turn}"),))]
        for step in range(draw(st.integers(0, 3))):
            if draw(st.booleans()):
                log.append(events.Noted("a note", "mode"))
            ids = [f"{turn}.{step}.{n}" for n in range(draw(st.integers(0, 3)))]
            parts = Text(draw(st.sampled_from(["", " ", "words"]))), *(ToolUse(call, "tool", "{") for call in ids)
            log.append(events.Replied(turn, "reply", AssistantMessage(parts), "completed"))
            lives = {
                call: [
                    events.CallOpened(turn, call, "tool", {}, ToolView("tool", "other")),
                    events.CallRunning(turn, call),
                    events.CallClosed(turn, call, "success", (Text(call),)),
                ]
                for call in ids
            }
            log += [lives[call].pop(0) for call in draw(st.permutations(ids * 3))]
        log.append(events.TurnFinished(turn, draw(st.sampled_from(["completed", "cancelled", "error"])), Usage()))
    return log[: draw(st.integers(1, len(log)))]


def fold(log):
    state = State()
    for event in log:
        state.apply(event)
    return state


@given(logs())
def test_a_repaired_log_is_closed_and_its_history_sound(log):
    log += list(repair.after_crash(fold(log)))
    state = fold(log)
    assert not list(repair.after_crash(state))
    for kind in events.CallOpened, events.CallClosed:
        asked = [use.id for event in log if isinstance(event, events.Replied) for use in event.message.calls]
        assert sorted(event.call for event in log if isinstance(event, kind)) == sorted(asked)
    messages = [entry.message for entry in state.history.entries]
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if isinstance(message, AssistantMessage):
            answers = following.results if isinstance(following, ToolMessage) else ()
            assert [answer.call for answer in answers] == [use.id for use in message.calls]
            assert message.calls or message.content[0].text.strip()
        assert not (isinstance(message, UserMessage) and isinstance(following, UserMessage))
