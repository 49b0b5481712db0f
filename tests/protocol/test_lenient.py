"""Reading messages that bend the schema."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.acp import updates, v1, v1_updates
from acp_protocol.lenient import read_leniently
from acp_protocol.values.tools import Location

NAMES = "type text content resource uri sessionId modes availableModes toolCall options locations line cost usage"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["text", "resource", "diff", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4),
    max_leaves=8,
)


def test_a_field_that_does_not_fit_costs_only_itself():
    given = {"toolCallId": "a", "title": 7, "status": "done", "locations": [3, {"path": "b", "line": "1"}]}
    assert read_leniently(v1_updates.ToolCall, given) == v1_updates.ToolCall("a", locations=(Location("b"),))


@pytest.mark.parametrize(
    "kind",
    [
        v1.Initialized,
        v1.SessionCreated,
        v1.Prompted,
        v1.RequestPermission,
        updates.AgentMessageChunk,
        updates.UsageUpdate,
    ],
)
@given(value=JSON)
def test_any_json_can_be_read(kind, value):
    assert isinstance(read_leniently(kind, value), kind)
