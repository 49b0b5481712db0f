"""Sentences in a tool's result that tell the model what to do next. A user is shown the result without them."""

NO_OTHER_WAY = " Do not try it another way."
ASK_INSTEAD = " Ask what they would prefer."
NO_REPEAT = " Do not repeat it unasked."
IS_REPORT = " The above is its report."
LEAVE_SANDBOX = " If that matters, ask with unsandboxed=true."
LEAVE_TO_USER = " Do not mend this yourself: tell the user."
READ_AGAIN = " Read it again."
GET_UNMERGED = (
    " With subagent_control, get the `patch`, or `send` it a message to go on from your current files and resolve any "
    "conflict."
)

_ALL = NO_OTHER_WAY, ASK_INSTEAD, NO_REPEAT, IS_REPORT, LEAVE_SANDBOX, LEAVE_TO_USER, READ_AGAIN, GET_UNMERGED
_END_CHARS = 500  # advice comes last, so the same words in a file that was read are left alone


def without_advice(result: str) -> str:
    """Return a result without the advice at its end."""
    end = result[-_END_CHARS:]
    for sentence in _ALL:
        end = end.replace(sentence, "")
    return result[:-_END_CHARS] + end
