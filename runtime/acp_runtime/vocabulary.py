"""What Claude Code calls our tools and agents. Users bring its agent files, its hooks and its habits along."""

from collections.abc import Iterable

from acp_runtime.config import DEFAULT_AGENT, EXPLORER_AGENT

THEIR_AGENTS = {DEFAULT_AGENT: "general-purpose", EXPLORER_AGENT: "Explore"}
OUR_AGENTS = {theirs: ours for ours, theirs in THEIR_AGENTS.items()}

THEIR_TOOLS = {  # today's name first
    "read_file": ("Read",),
    "write_file": ("Write",),
    "edit_file": ("Edit",),
    "glob": ("Glob",),
    "grep": ("Grep",),
    "shell": ("Bash",),
    "web_fetch": ("WebFetch",),
    "subagent": ("Agent", "Task"),
    "update_plan": ("TodoWrite",),
    "skill": ("Skill",),
}
OUR_TOOLS = {name.lower(): ours for ours, theirs in THEIR_TOOLS.items() for name in theirs}


def bare(name: str) -> str:
    """Without what people get wrong in a name: its case, and what joins its words."""
    return name.lower().replace("_", "").replace("-", "")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is, but for its case, what joins its words, or a slip of the finger."""
    by_bare = {bare(each): each for each in known}
    if bare(name) in by_bare:
        return by_bare[bare(name)]
    from difflib import get_close_matches

    as_long = [each for each in by_bare if abs(len(each) - len(bare(name))) <= 1]
    return next((by_bare[each] for each in get_close_matches(bare(name), as_long, 1, cutoff=0.75)), None)


def tool_meant_by(name: str) -> str | None:
    """Our tool, if the name is Claude Code's for it, or nearly either."""
    near = None if "*" in name else nearest(name, (*OUR_TOOLS, *THEIR_TOOLS))
    meant = near and OUR_TOOLS.get(near, near)
    return None if meant == name else meant
