"""What a user picks for a session: its mode, its model and the effort of its reasoning."""

from collections.abc import Iterator
from typing import get_args

from acp_protocol.acp.common import Choice, Select
from acp_protocol.values.messages import Effort
from acp_runtime.base.errors import Failure
from acp_runtime.ports.options import SessionOptions
from acp_server.settings.settings import Settings

MODES = (
    Choice("plan", "Plan", "Reads and proposes; changes nothing"),
    Choice("ask", "Ask", "Asks before each edit and command"),
    Choice("edit", "Edit", "Edits the workspace freely; asks before commands"),
    Choice("auto", "Auto", "Edits the workspace freely; runs commands in a sandbox"),
    Choice("full", "Full access", "Never asks"),
)
_UNSET = Choice("default", "Default", "As the model sees fit")
_EFFORTS = _UNSET, *(Choice(effort, effort.title()) for effort in get_args(Effort))


def selects(options: SessionOptions, settings: Settings) -> dict[str, Select]:
    """By the field of `SessionOptions` that each sets, which is also its id."""
    found = {"mode": Select("Mode", "mode", options.mode, MODES)}
    if model := options.model or settings.model:
        names = dict.fromkeys(filter(None, (settings.model, *_usable_models(settings), model)))
        found["model"] = Select("Model", "model", model, tuple(Choice(name, name) for name in names))
    found["effort"] = Select("Reasoning effort", "thought_level", options.effort or _UNSET.value, _EFFORTS)
    return found


def change(offered: dict[str, Select], option: str, value: str) -> dict[str, str | None]:
    if option not in offered:
        raise Failure("invalid_input", f"there is no option {option[:100]!r}; there are: {', '.join(offered)}")
    if value not in (known := [choice.value for choice in offered[option].options]):
        raise Failure("invalid_input", f"there is no {option} {value[:100]!r}; there are: {', '.join(known)}")
    return {option: None if value == _UNSET.value else value}


def _usable_models(settings: Settings) -> Iterator[str]:
    for name, provider in settings.providers.items():
        if name in settings.keys or not provider.api_key_env:
            yield from (f"{name}/{model}" for model in (provider.default_model, *provider.models) if model)
