"""What a user picks for a session: its mode, its model and the effort of its reasoning."""

from typing import get_args

from acp_protocol.acp.common import Choice, Select
from acp_protocol.values.messages import Effort
from acp_runtime import Failure, Session

MODES = (
    Choice("plan", "Plan", "Reads and proposes; changes nothing"),
    Choice("ask", "Ask", "Asks before each edit and command"),
    Choice("edit", "Edit", "Edits the workspace freely; asks before commands"),
    Choice("auto", "Auto", "Edits the workspace freely; runs commands in a sandbox"),
    Choice("full", "Full access", "Never asks"),
)
_UNSET = Choice("default", "Default", "As the model sees fit")
_EFFORTS = _UNSET, *(Choice(effort, effort.title()) for effort in get_args(Effort))


def selects(session: Session) -> dict[str, Select]:
    """Return the session's config options by id, which is the field of `SessionOptions` that each sets."""
    options = session.options
    found = {"mode": Select("Mode", "mode", options.mode, MODES)}
    if model := session.model:
        names = dict.fromkeys((*session.usable_models, model))
        found["model"] = Select("Model", "model", model, tuple(Choice(name, name) for name in names))
    found["effort"] = Select("Reasoning effort", "thought_level", options.effort or _UNSET.value, _EFFORTS)
    return found


def change(offered: dict[str, Select], option: str, value: str) -> dict[str, str | None]:
    """Return a client's choice as changes to `SessionOptions`. Raises `Failure` if it was not offered."""
    if option not in offered:
        raise Failure("invalid_input", f"there is no option {option[:100]!r}; there are: {', '.join(offered)}")
    if value not in (known := [choice.value for choice in offered[option].options]):
        raise Failure("invalid_input", f"there is no {option} {value[:100]!r}; there are: {', '.join(known)}")
    return {option: None if value == _UNSET.value else value}
