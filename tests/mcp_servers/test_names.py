import re

from hypothesis import example, given
from hypothesis import strategies as st

from acp_runtime.mcp.names import tool_name

WORDS = st.text("a_.", max_size=4) | st.text(max_size=80)


def test_a_plain_name_is_kept():
    assert tool_name("git-hub", "list_issues") == "mcp__git-hub__list_issues"


@given(st.sets(st.tuples(WORDS, WORDS), max_size=20))
@example({("a__b", "c"), ("a", "b__c"), ("a_", "b"), ("a", "_b"), ("a", "b.c"), ("a", "b_c")})
@example({("a", "x" * 70 + "1"), ("a", "x" * 70 + "2")})
def test_names_are_safe_and_distinct(pairs):
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)
