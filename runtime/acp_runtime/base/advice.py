"""Sentences in a tool's result that tell the model what to do next. A user is shown the result without them."""

NO_OTHER_WAY = " Do not try it another way."
ASK_INSTEAD = " Ask what they would prefer."
NO_REPEAT = " Do not repeat it unasked."
IS_REPORT = " The above is its report."

_ALL = NO_OTHER_WAY, ASK_INSTEAD, NO_REPEAT, IS_REPORT


def without_advice(result: str) -> str:
    """Return a result without the advice in its last line."""
    body, newline, last = result.rpartition("\n")
    for sentence in _ALL:
        last = last.replace(sentence, "")
    return body + newline + last
