"""Agents, skills, commands and guides, in real folders."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from acp_protocol.values.capabilities import AboutDefinition, Compose, InWorkspace
from acp_protocol.values.tools import ToolFilter
from acp_runtime.base import files as stamps
from acp_runtime.base.errors import Failure
from acp_runtime.customize.catalog import MAX_FILES, catalog_of
from acp_runtime.customize.commands import Commands
from acp_runtime.customize.guides import Guides
from acp_runtime.customize.skills import SKILLS, SkillTools
from acp_runtime.defaults import BuiltinDefinitions, ProjectContext
from acp_runtime.permissions.bounds import Bounds

pytestmark = pytest.mark.anyio


class Folders:
    def __init__(self, root):
        self.root, self.cwd, self.user = root, str(root / "work"), str(root / "user")
        (root / "work/.git").mkdir(parents=True)
        self.registry, self.commands = BuiltinDefinitions(self.user), Commands(self.user)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def about(self, agent):
        return AboutDefinition("session", "general", self.cwd, agent)

    async def agent(self, name):
        return (await self.registry.resolve(self.about(name))).definition

    async def agents(self):
        return await self.registry.list(InWorkspace("session", "general", self.cwd))

    async def compose(self):
        composer = ProjectContext(self.user, Guides(self.user, Bounds()))
        composed = await composer.compose(Compose("session", "general", self.cwd, "task"))
        return replace(composed, system_prompt="\n".join(composed.sections.values()))

    async def skill(self, **arguments):
        [tool] = await SkillTools(self.cwd, self.user).tools()
        context = SimpleNamespace(turn=None, roots=(), workspace=SimpleNamespace(is_restricted=Bounds().restricts))
        return (await tool.prepare(arguments, context).run()).text


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Folders(tmp_path.resolve())


AGENT = "---\nname: reviewer\ndescription: Use when: asked\ntools: Read, Bash\nmodel: inherit\n---\nReview\nit."


@pytest.mark.parametrize(
    "saved",
    [
        AGENT.encode(),
        AGENT.replace("\n", "\r\n").encode("utf-8-sig"),
        AGENT.encode("utf-16"),
        b"\n" + AGENT.replace("\n", " \n", 6).encode(),
    ],
    ids=["clean", "windows", "utf-16", "spaces"],
)
async def test_an_agent_file_however_it_was_saved(folders, saved):
    folders.write("work/.claude/agents/team/file.md", saved)
    agent = await folders.agent("reviewer")
    assert (agent.description, agent.system_prompt) == ("Use when: asked", "Review\nit.")
    assert (agent.tools, agent.model) == (("read_file", "shell", "job", "read_artifact"), None)


@pytest.mark.parametrize(
    ("fields", "admitted"),
    [
        ("disallowedTools: Write, Bash(rm:*), mcp__a", "read_file mcp__ab__x"),
        ("tools: Read, Bash(git:*), mcp__a__*", "read_file mcp__a__x"),
        ("tools: [Read, Write]\ndisallowedTools: write_file", "read_file"),
        ("permissionMode: plan", "read_file"),
        ("permission_mode: Plan", "read_file"),
        ("Tools: Read, Write\ndisallowed-tools: Write", "read_file"),
        ("allowed-tools: Bash(git:*)", "read_file write_file shell mcp__a__x mcp__ab__x"),
        ("disallowedTools: Shell, Write_file", "read_file mcp__a__x mcp__ab__x"),
        ("disallowedTools: “Bash”; Write", "read_file mcp__a__x mcp__ab__x"),
        ("tools: Read, WebSearch, NotebookEdit, TodoRead, KillShell, BashOutput, job", "read_file"),
        ("tools: []", ""),
    ],
)
async def test_restrictions_are_never_widened(folders, fields, admitted):
    folders.write("user/agents/a.md", f"---\ndescription: d\n{fields}\n---")
    agent = await folders.agent("a")
    names = ["read_file", "write_file", "shell", "mcp__a__x", "mcp__ab__x"]
    assert [*filter(ToolFilter(agent.tools, agent.denied_tools).admits, names)] == admitted.split()
    assert bool((await folders.agents()).notices) == ("git:*" in fields)


async def test_a_misspelt_tool_is_pointed_out(folders):
    folders.write("user/agents/a.md", "---\ndescription: d\ntools: Read, Grpe\ndisallowedTools: Wirte\n---")
    said = [notice.partition(" lists ")[2] for notice in (await folders.agents()).notices]
    assert said == ["Grpe, which is no built-in tool.", "Wirte, which is no built-in tool."]


async def test_other_usual_places_and_names_are_found(folders):
    folders.write("work/.claude/CLAUDE.md", "Mind the herons.")
    folders.write("work/.claude/skills/pdf/skill.md", "Reads PDFs.")
    prompt = (await folders.compose()).system_prompt
    assert ("Mind the herons." in prompt, "- pdf: Reads PDFs." in prompt) == (True, True)


async def test_who_may_delegate_to_whom(folders):
    folders.write("user/agents/a.md", "---\ndescription: d\nsubagents: b, absent\n---")
    folders.write("user/agents/b.md", "---\ndescription: d\ntools: Task(Explore, a)\n---")
    expected = {"general": "general explorer a b", "explorer": "", "a": "b", "b": "explorer a", "absent": ""}
    for agent, delegates in expected.items():
        assert (await folders.registry.delegates_for(folders.about(agent))).ids == tuple(delegates.split())


async def test_broken_agents_are_named_and_the_rest_go_on(folders):
    folders.write("user/agents/good.md", "---\ndescription: d\n---")
    folders.write("user/agents/shadowed.md", "---\ndescription: d\n---")
    broken = [
        folders.write("work/.agents/agents/binary.md", b"\0\1"),
        folders.write("work/.agents/agents/explorer.md", "---\ndescription: d\ntools: Bash\n---"),
        folders.write("work/.agents/agents/huge.md", "x" * 300_000),
        folders.write("work/.agents/agents/shadowed.md", "---\ntools: [Read\n---"),
        folders.root / "work/.agents/agents/z-pipe.md",
    ]
    os.mkfifo(broken[-1])
    listed = await folders.agents()
    assert [each.id for each in listed.definitions] == ["general", "explorer", "good"]
    assert [notice.split()[0] for notice in listed.notices] == [*map(str, broken)]
    with pytest.raises(Failure, match=r"shadowed\.md has invalid YAML"):
        await folders.agent("shadowed")
    assert (await folders.agent("explorer")).description != "d"


async def test_links_are_followed_only_inside_the_project(folders):
    private = folders.write("private/SKILL.md", "a private heron")
    own = folders.write("work/.agents/skills/own/SKILL.md", "Mine.")
    (own.parent / "leak").symlink_to(private)
    skills = folders.root / "work/.claude/skills"
    (skills / "file").mkdir(parents=True)
    (skills / "file/SKILL.md").symlink_to(private)
    (skills / "folder").symlink_to(private.parent)
    (skills / "loop").symlink_to(skills)
    (skills / "own").symlink_to(own.parent)
    (folders.root / "work/CLAUDE.md").symlink_to(private)
    composition = await folders.compose()
    assert composition.system_prompt.endswith("skills.\n- own: Mine.")
    assert "heron" not in composition.system_prompt
    assert ["leaves the project" in notice for notice in composition.notices] == [True] * 3
    for file in ("leak", str(private), "../../../../private/SKILL.md"):
        with pytest.raises(Failure, match="outside the folder"):
            await folders.skill(name="own", file=file)


async def test_skills_load_on_demand(folders):
    folders.write("user/skills/deploy/SKILL.md", "---\ndescription: d\ndisable-model-invocation: true\n---\nShip $0")
    assert not await SkillTools(folders.cwd, folders.user).tools()
    assert folders.commands.expand(folders.cwd, "/deploy now").endswith("Ship now")
    path = folders.write("user/skills/pdf/SKILL.md", "---\ndescription: PDFs\n---\nRun ${CLAUDE_SKILL_DIR}/x")
    folders.write("user/skills/pdf/notes/long.md", "é" * 30_000 + "end")
    assert (await folders.compose()).system_prompt.endswith("skills.\n- pdf: PDFs")
    assert (await folders.skill(name="pdf")).endswith(f"Run {path.parent}/x")
    parts = [await folders.skill(name="pdf", file="notes/long.md", part=part) for part in (1, 2)]
    assert "".join(parts).count("é") == 30_000
    assert parts[0].endswith("part=2.]")
    with pytest.raises(Failure, match=r"There are: pdf\."):
        await folders.skill(name="deploy")


def test_commands(folders):
    folders.write("user/commands/fix.md", "the user's")
    folders.write("work/.claude/commands/fix.md", "---\nargument-hint: [issue]\n---\n# Fix it\n$0 !`touch made`")
    folders.write("work/.claude/commands/git/sync.md", "Sync.")
    empty = folders.write("work/.claude/commands/empty.md", "")
    folders.cwd += "/below"
    commands, notices = folders.commands.list(folders.cwd)
    assert [(each.name, each.description, each.hint) for each in commands] == [
        ("fix", "Fix it", "[issue]"),
        ("git:sync", "Sync.", None),
    ]
    assert notices == [f"{empty} has no prompt"]
    assert folders.commands.expand(folders.cwd, "/fix\n12") == "# Fix it\n12 !`touch made`"
    assert [folders.commands.expand(folders.cwd, text) for text in ("/fixed", "/fix/a", "see /fix")] == [None] * 3


def test_a_file_is_parsed_again_only_when_it_changes(folders, monkeypatch):
    def template():
        return folders.commands.list(folders.cwd)[0][0].template.text

    monkeypatch.setattr(stamps, "_COARSEST_CLOCK_NS", 0)
    folders.write("user/commands/a.md", "the first")
    first = template()
    folders.write("user/commands/b.md", "another")
    assert template() is first
    folders.write("user/commands/a.md", "the second")
    assert template() == "the second"


def test_the_number_of_files_is_bounded(folders):
    for number in range(MAX_FILES + 5):
        folders.write(f"user/skills/s{number}/SKILL.md", "text")
    catalog = catalog_of(SKILLS, folders.cwd, folders.user)
    assert (len(catalog.items), len(catalog.notices)) == (MAX_FILES, 1)


def test_a_catalog_is_kept_until_anything_in_it_changes(folders, monkeypatch):
    def skills():
        time.sleep(0.03)  # a tick of the file system's clock
        catalog = catalog_of(SKILLS, folders.cwd, folders.user)
        assert catalog_of(SKILLS, folders.cwd, folders.user) is catalog
        return {name: skill.description for name, skill in catalog.items.items()}

    monkeypatch.setattr(stamps, "_COARSEST_CLOCK_NS", 0)
    assert skills() == {}
    first = folders.write("work/.agents/skills/a/SKILL.md", "one")
    assert skills() == {"a": "one"}
    first.write_text("two")
    assert skills() == {"a": "two"}
    folders.write("user/skills/group/b/notes.txt", "")
    (folders.root / "user/skills/c").symlink_to(folders.root / "elsewhere")
    assert skills() == {"a": "two"}
    folders.write("user/skills/group/b/SKILL.md", "three")
    assert skills() == {"a": "two", "b": "three"}
    folders.write("elsewhere/SKILL.md", "four")
    assert skills() == {"a": "two", "b": "three", "c": "four"}
    (home := folders.root / "work/.agents").rename(folders.root / "outside")
    home.symlink_to(folders.root / "outside")
    assert skills() == {"b": "three", "c": "four"}
    home.unlink()
    (folders.root / "outside").rename(home)
    assert skills() == {"a": "two", "b": "three", "c": "four"}
    shutil.rmtree(home)
    assert skills() == {"b": "three", "c": "four"}


def test_a_file_that_has_just_changed_is_not_taken_on_trust(folders):
    folders.write("work/.agents/skills/a/SKILL.md", "one")
    later = time.time() + 60  # so that it is fresh however slow this test is
    os.utime(folders.root / "work/.agents/skills/a/SKILL.md", (later, later))
    assert catalog_of(SKILLS, folders.cwd, folders.user) is not catalog_of(SKILLS, folders.cwd, folders.user)


def test_a_change_within_one_tick_of_the_clock_is_seen(folders, monkeypatch):
    tick = time.time_ns() + 60 * 10**9
    monkeypatch.setattr(stamps, "stat_of", lambda path: (1, 3, tick, tick) if os.path.exists(path) else None)
    for text in "one", "two":
        folders.write("work/.agents/skills/a/SKILL.md", text)
        assert catalog_of(SKILLS, folders.cwd, folders.user).items["a"].description == text
