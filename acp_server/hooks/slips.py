"""Hooks that are valid, but would not do what their author surely meant. A guard that never runs is easy to miss."""

import re
from collections.abc import Iterable, Iterator

from acp_runtime.vocabulary import THEIR_TOOLS, nearest, tool_meant_by
from acp_server.hooks.matching import Condition, Matcher


def misnamed_tools(written: str, matcher: Matcher, condition: Condition | None) -> Iterator[str]:
    named = [("the matcher", name) for name in matcher.names]
    for place, name in [*named, ("the `if` for", condition.tool)] if condition else named:
        if (ours := tool_meant_by(name)) and name not in THEIR_TOOLS[ours]:
            yield f"{place} {name!r} fits no built-in tool. Did you mean {THEIR_TOOLS[ours][0]}?"
    if (
        (rule := re.fullmatch(r"\s*(\w+)\(.*\)\s*", written))
        and tool_meant_by(rule[1])
        and not matcher.admits([rule[1]])
    ):
        yield f"the matcher {written!r} is compared with tools' names only. Put such a rule in the hook's `if`."


def misspelt_keys(given: Iterable[str], known: tuple[str, ...]) -> Iterator[str]:
    for key in given:
        if key not in known and (meant := nearest(key, known)):
            yield f"a hook's key {key!r} is ignored. Did you mean {meant}?"
