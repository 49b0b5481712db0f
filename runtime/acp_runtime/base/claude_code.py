"""Claude Code's names for our tools, agents, modes and arguments, which its agent files, hooks and rules use."""

import os
from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.subagents import DEFAULT_AGENT, EXPLORER_AGENT
from acp_protocol.values.tools import Mode

_SHELL_FIELDS = {"timeout_s": "timeout", "background": "run_in_background", "unsandboxed": "dangerouslyDisableSandbox"}
# Tools whose job one of ours does, with other arguments. Hooks do not see these names.
_SIMILAR_TOOLS = {"NotebookRead": "read_file", "MultiEdit": "edit_file", "LS": "glob", "AskUserQuestion": "ask_user"}
_COMPANIONS = {"shell": ("job",), "subagent": ("subagent_control",)}

THEIR_MODES: dict[Mode, str] = {
    "plan": "plan",
    "ask": "default",
    "edit": "acceptEdits",
    "auto": "auto",
    "full": "bypassPermissions",
}


class _Tool(Struct, frozen=True):
    """How Claude Code knows one of our tools. A tool that it lacks needs no row."""

    names: tuple[str, ...]  # today's name first
    fields: dict[str, str] = {}  # our arguments' names to theirs, where they differ
    foreign: tuple[str, ...] = ()  # arguments of theirs that mean nothing to our tool
    path_verb: Literal["read", "edit"] | None = None  # what a rule such as `Read(src/**)` restricts
    named_by: str | None = None  # the argument that a rule such as `Skill(deploy)` is about
    also_covers: tuple[str, ...] = ()  # our other tools that a rule with this name restricts


_TOOLS = {
    "read_file": _Tool(("Read",), {"path": "file_path"}, path_verb="read", also_covers=("grep",)),
    "write_file": _Tool(("Write",), {"path": "file_path"}, path_verb="edit"),
    "edit_file": _Tool(
        ("Edit",),
        {"path": "file_path", "old_text": "old_string", "new_text": "new_string"},
        path_verb="edit",
        also_covers=("write_file",),
    ),
    "glob": _Tool(("Glob",), path_verb="read"),
    "grep": _Tool(("Grep",), foreign=("output_mode", "head_limit", "-n"), path_verb="read"),
    "shell": _Tool(("Bash",), _SHELL_FIELDS, ("description",)),
    "web_fetch": _Tool(("WebFetch",), foreign=("prompt",)),
    "subagent": _Tool(
        ("Agent", "Task"), {"agent": "subagent_type", "background": "run_in_background"}, ("model",), named_by="agent"
    ),
    "update_plan": _Tool(("TodoWrite",), {"steps": "todos"}),
    "propose_plan": _Tool(("ExitPlanMode",)),
    "skill": _Tool(("Skill",), {"name": "skill"}, named_by="name"),
}

# Common in users' files, and without a counterpart here.
_ABSENT_TOOLS = {
    *("Artifact", "BashOutput", "Cd", "CronCreate", "CronDelete", "CronList", "EnterPlanMode", "EnterWorktree"),
    *("ExitWorktree", "KillBash", "KillShell", "LSP", "Monitor", "NotebookEdit", "PowerShell"),
    *("SlashCommand", "TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "TodoRead"),
    *("ToolSearch", "WebSearch"),
}

OUR_TOOLS = {name: ours for ours, tool in _TOOLS.items() for name in tool.names} | _SIMILAR_TOOLS
_IN_ANY_CASE = {name.lower(): ours for theirs, ours in OUR_TOOLS.items() for name in (theirs, ours)}

_THEIR_AGENTS = {DEFAULT_AGENT: "general-purpose", EXPLORER_AGENT: "Explore"}
OUR_AGENTS = {theirs: ours for ours, theirs in _THEIR_AGENTS.items()}


def our_tool_names(name: str) -> tuple[str, ...]:
    """Return our filter names for an exact Claude Code tool name or `mcp__server`, or nothing for any other name.

    The tool itself comes first, and then any that is of no use without it.
    """
    if ours := OUR_TOOLS.get(name):
        return ours, *_COMPANIONS.get(ours, ())
    if name.startswith("mcp__") and name.count("__") == 1 and not name.endswith(("*", "__")):
        return (f"{name}__*",)
    return ()


def our_tool(name: str) -> str | None:
    """Return our tool for its own name or Claude Code's, in upper or lower case."""
    return _IN_ANY_CASE.get(name.lower())


def denied_by(entry: str) -> tuple[str, ...]:
    """Return our filter names for an entry in a list of tools to deny, or nothing if it is no name that we know.

    Any case counts. An entry that denies a tool in part, such as `Bash(rm *)`, takes the whole tool.
    """
    name = entry.partition("(")[0].strip()
    return (ours,) if (ours := our_tool(name)) else our_tool_names(name)


def is_unknown_tool(name: str, builtin: Collection[str]) -> bool:
    """Return whether a name is that of no built-in tool, here or in Claude Code.

    A name with `_`, `/` or `*` does not count: it is usually a pattern, or a tool of an MCP server or a host.
    """
    known = name in OUR_TOOLS or name in _ABSENT_TOOLS or name in _TOOLS or name in builtin or name == "remember"
    return not known and not set(name) & set("_/*")


def path_verb(tool: str) -> Literal["read", "edit"] | None:
    """Return what a rule that gives this tool a path restricts, or None if the tool takes no path."""
    return _TOOLS[tool].path_verb if tool in _TOOLS else None


def takes_one_file(tool: str) -> bool:
    """Return whether hooks see the tool's path as `file_path`."""
    return our_field(tool, "file_path") is not None


def naming_argument(tool: str) -> str | None:
    """Return the argument that a rule such as `Agent(Explore)` is about."""
    return _TOOLS[tool].named_by if tool in _TOOLS else None


def covered_by(name: str) -> tuple[str, ...]:
    """Return our tools that a rule with this Claude Code name restricts. `Edit` covers `write_file` too."""
    ours = OUR_TOOLS[name]
    return (ours,) if name in _SIMILAR_TOOLS else (ours, *_TOOLS[ours].also_covers)


def our_field(tool: str, field: str) -> str | None:
    """Return our name for an argument that Claude Code's tool has under another name."""
    fields = _TOOLS[tool].fields if tool in _TOOLS else {}
    return next((ours for ours, theirs in fields.items() if theirs == field), None)


def tool_names(tool: str) -> tuple[str, ...]:
    """Return every name of one of our tools: Claude Code's current one first, and ours last."""
    return (*_TOOLS[tool].names, tool) if tool in _TOOLS else (tool,)


def agent_names(agent: str) -> tuple[str, ...]:
    """Return Claude Code's name for one of our agents, and then ours."""
    return _THEIR_AGENTS.get(agent, agent), agent


def their_input(tool: str, arguments: JsonObject, cwd: str) -> JsonObject:
    """Translate arguments that our tool has accepted. A path becomes the one that would be opened."""
    if tool not in _TOOLS:
        return arguments
    given = {name: value for name, value in arguments.items() if value is not None}
    if path := given.get("path"):
        path = os.path.expanduser(path) if path.partition("/")[0] == "~" else path
        given["path"] = os.path.realpath(os.path.join(cwd, path))
    if "timeout_s" in given:
        given["timeout_s"] = round(float(given["timeout_s"]) * 1000)
    if tool == "subagent":
        given["agent"] = agent_names(given.get("agent", DEFAULT_AGENT))[0]
    return {_TOOLS[tool].fields.get(name, name): value for name, value in given.items()}


def our_arguments(tool: str, tool_input: JsonObject) -> JsonObject:
    """Translate the input that a hook gave. What makes no sense is passed on, for the tool to refuse."""
    if (counterpart := _TOOLS.get(tool)) is None:
        return tool_input
    ours = {theirs: name for name, theirs in counterpart.fields.items()}
    given = {ours.get(name, name): value for name, value in tool_input.items() if name not in counterpart.foreign}
    milliseconds = tool_input.get("timeout")
    if tool == "shell" and isinstance(milliseconds, int | float) and abs(milliseconds) < 1e12:
        given["timeout_s"] = milliseconds / 1000
    if isinstance(agent := given.get("agent"), str):
        given["agent"] = OUR_AGENTS.get(agent, agent)
    return given


def bare(name: str) -> str:
    """Return a name in lower case, without the `_` or `-` that joins its words."""
    return name.lower().replace("_", "").replace("-", "")
