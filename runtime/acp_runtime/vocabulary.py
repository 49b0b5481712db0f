"""What Claude Code calls our tools and agents. Users bring its agent files, its hooks and its habits along."""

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


def tool_meant_by(name: str) -> str | None:
    """Our tool, if the name is Claude Code's for it, or ours but for its case and its underscores."""
    meant = OUR_TOOLS.get(bare(name)) or next((ours for ours in THEIR_TOOLS if bare(ours) == bare(name)), None)
    return None if meant == name else meant
