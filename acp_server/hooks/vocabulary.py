"""Our calls as Claude Code's hooks expect them, and their changed inputs as our tools do."""

import os

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_runtime.config import DEFAULT_AGENT
from acp_runtime.vocabulary import OUR_AGENTS, THEIR_AGENTS, THEIR_TOOLS


class _Counterpart(Struct, frozen=True):
    fields: dict[str, str] = {}  # ours to theirs, where they differ
    foreign: tuple[str, ...] = ()  # fields of theirs that mean nothing to our tool


_SHELL_FIELDS = {"timeout_s": "timeout", "background": "run_in_background", "unsandboxed": "dangerouslyDisableSandbox"}
_COUNTERPARTS = {
    "shell": _Counterpart(_SHELL_FIELDS, ("description",)),
    "read_file": _Counterpart({"path": "file_path"}),
    "write_file": _Counterpart({"path": "file_path"}),
    "edit_file": _Counterpart({"path": "file_path", "old_text": "old_string", "new_text": "new_string"}),
    "glob": _Counterpart(),
    "grep": _Counterpart(foreign=("output_mode", "head_limit", "-n")),
    "web_fetch": _Counterpart(foreign=("prompt",)),
    "subagent": _Counterpart({"agent": "subagent_type", "background": "run_in_background"}, ("model",)),
    "update_plan": _Counterpart({"steps": "todos"}),
    "skill": _Counterpart({"name": "skill"}),
}


def agent_names(agent: str) -> tuple[str, ...]:
    """The one that a script is shown comes first."""
    return THEIR_AGENTS.get(agent, agent), agent


def tool_names(tool: str) -> tuple[str, ...]:
    """The one that a script is shown comes first."""
    return *THEIR_TOOLS.get(tool, ()), tool


def their_input(tool: str, arguments: JsonObject, cwd: str) -> JsonObject:
    """From arguments that the tool has accepted. A path is the one that would be opened."""
    if (counterpart := _COUNTERPARTS.get(tool)) is None:
        return arguments
    given = {name: value for name, value in arguments.items() if value is not None}
    if path := given.get("path"):
        path = os.path.expanduser(path) if path.partition("/")[0] == "~" else path
        given["path"] = os.path.realpath(os.path.join(cwd, path))
    if "timeout_s" in given:
        given["timeout_s"] = round(float(given["timeout_s"]) * 1000)
    if tool == "subagent":
        given["agent"] = agent_names(given.get("agent", DEFAULT_AGENT))[0]
    return {counterpart.fields.get(name, name): value for name, value in given.items()}


def our_arguments(tool: str, tool_input: JsonObject) -> JsonObject:
    """From whatever a script gave. What makes no sense is passed on, for the tool to refuse."""
    if (counterpart := _COUNTERPARTS.get(tool)) is None:
        return tool_input
    ours = {theirs: name for name, theirs in counterpart.fields.items()}
    given = {ours.get(name, name): value for name, value in tool_input.items() if name not in counterpart.foreign}
    if (
        tool == "shell"
        and isinstance(milliseconds := tool_input.get("timeout"), int | float)
        and abs(milliseconds) < 1e12
    ):
        given["timeout_s"] = milliseconds / 1000
    if isinstance(agent := given.get("agent"), str):
        given["agent"] = OUR_AGENTS.get(agent, agent)
    return given
