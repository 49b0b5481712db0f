"""Other tests rely on the fake model to refuse what real services do."""

import pytest

from support.model_history import Refused, read_history

USER = {"role": "user", "content": "hi"}


def calling(*ids, arguments="{}"):
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "function": {"name": "f", "arguments": arguments}} for id in ids],
    }


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "ok"}


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([calling("a"), USER], "unanswered"),
        ([calling("a", "b"), result("a")], "unanswered"),
        ([calling("a", "b"), result("b"), result("a")], "not the next"),
        ([result("a")], "not the next"),
        ([calling("a"), result("a"), calling("a"), result("a")], "twice"),
        ([calling("a", arguments="[]"), result("a")], "object"),
        ([calling("a", arguments="{"), result("a")], "malformed"),
        ([{"role": "assistant", "content": " "}, USER], "empty"),
        ([{"role": "assistant", "content": "hi"}], "last message"),
        ([USER], "alternate"),
    ],
)
def test_a_bad_history_is_refused(messages, complaint):
    with pytest.raises(Refused, match=complaint):
        read_history("openai-chat", {"model": "m", "stream": True, "messages": [USER, *messages]})
