"""Reads agent files. They may use Claude Code's names for tools and agents."""

from msgspec import Struct

from acp_protocol.values.capabilities import Definition
from acp_protocol.values.subagents import DEFAULT_AGENT, EXPLORER_AGENT
from acp_runtime.base.claude_code import OUR_AGENTS, OUR_TOOLS, bare, is_unknown_tool, our_tool_names
from acp_runtime.customize.catalog import Kind, Source, describe
from acp_runtime.customize.document import BrokenFile
from acp_runtime.tools.builtin import builtin_names

# Case, hyphens and underscores do not count in a tool's name.
_SPELLINGS = {bare(ours): ours for ours in OUR_TOOLS.values()} | {bare(theirs): theirs for theirs in OUR_TOOLS}
_DENIED_IN_PLAN_MODE = (*builtin_names("write", "execute"), "mcp__*")


class Agent(Struct, frozen=True):
    definition: Definition
    notices: tuple[str, ...]


def _build(source: Source) -> Agent:
    document = source.document
    if source.name in (DEFAULT_AGENT, EXPLORER_AGENT):
        raise BrokenFile(f"cannot replace the built-in agent {source.name}: give it another name")
    if not document.fields:
        raise BrokenFile("has no front matter: start it with `---`, a `name`, a `description` and `---`")
    listed, subagents = document.names("tools"), document.names("subagents")
    tools: list[str] = []
    delegates: list[str] = []
    notices = []
    if listed is None and document.names("allowed-tools"):
        notices.append(f"{source.path} has `allowed-tools`, which does not restrict an agent. Only `tools` does.")
    for entry in listed or ():
        names, restriction = _read_entry(entry)
        if restriction and names[0] == "subagent":
            delegates += restriction.replace(",", " ").split()
        elif restriction:
            notices.append(f"{source.path} lists {entry}. A tool cannot be allowed in part, so the agent goes without.")
            continue
        tools += (*names, "read_artifact") if names[0] == "shell" else names  # for output that is cut
    denied = [name for entry in document.names("disallowedTools") or () for name in _read_entry(entry)[0]]
    for name in (*tools, *denied):
        if is_unknown_tool(name, builtin_names()):
            notices.append(f"{source.path} lists {name}, which is no built-in tool.")
    if document.line("permissionMode").lower() == "plan":  # any other mode would grant something
        denied += _DENIED_IN_PLAN_MODE
    if subagents is None and delegates:
        subagents = delegates
    if (isolation := document.line("isolation")) not in ("", "worktree"):
        raise BrokenFile(f"has `isolation: {isolation}`, and the only kind is `worktree`")
    model = document.line("model")
    definition = Definition(
        source.name,
        describe(document),
        system_prompt=document.body or None,
        model=None if model in ("", "inherit") else model,
        tools=None if listed is None or "*" in tools else tuple(dict.fromkeys(tools)),
        subagents=None if subagents is None else tuple(OUR_AGENTS.get(name, name) for name in subagents),
        denied_tools=tuple(dict.fromkeys(denied)),
        isolated=isolation == "worktree",
    )
    return Agent(definition, tuple(notices))


def _read_entry(entry: str) -> tuple[tuple[str, ...], str]:
    """Return our tool names for an entry such as `Bash(git:*)`, and the restriction in its brackets."""
    name, _, restriction = (part.strip() for part in entry.removesuffix(")").partition("("))
    name = _SPELLINGS.get(bare(name), name)
    names = our_tool_names(name) or (name,)
    return names, "" if restriction == "*" else restriction


AGENTS = Kind("agents", _build, lambda parts, document: document.line("name").replace(" ", "-") or parts[-1])
