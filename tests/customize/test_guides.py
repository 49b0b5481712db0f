"""Guides, their imports and rules files: which reach the model, and what the user is told about the others."""

import re

import anyio
import pytest

from acp_runtime.customize.guides import Guides
from acp_runtime.customize.imports import MAX_GUIDE_BYTES
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.rules import Rules
from support.model import call


class Project:
    def __init__(self, root):
        self.root, self.work, self.user = root, root / "work", root / "user"
        (self.work / ".git").mkdir(parents=True)

    def write(self, files):
        for name, text in files.items():
            (path := self.work / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def read(self, *touched, deny=()):
        """Return the words in capitals that the model would see, and the notices."""
        guides = Guides(str(self.user), Bounds([str(self.user)], Rules.parse((), deny, str(self.root))))
        roots, paths = [str(self.work)], [str(self.work / name) for name in touched]
        found = anyio.run(guides.for_paths, roots, paths) if paths else guides.at_start(roots)
        bodies = " ".join(text.partition("\n")[2] for text in found.texts.values())
        notices = [notice.replace(f"{self.work}/", "") for notice in found.notices]
        return " ".join(re.findall(r"\b[A-Z]{3,}\b(?!\.md)", bodies)), notices


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


def test_every_guide_of_a_folder_is_read(project):
    project.write({"AGENTS.md": "ONE", "CLAUDE.md": "TWO", ".claude/CLAUDE.md": "THREE", "CLAUDE.local.md": "FIVE"})
    project.write({".claude/rules/team/style.md": "---\ndescription: HIDDEN\n---\nFOUR", "../user/rules/a.md": "MINE"})
    assert project.read() == ("MINE ONE TWO THREE FOUR FIVE", [])


@pytest.mark.parametrize("claude", ["@AGENTS.md", "ONE", None], ids=["import", "copy", "link"])
def test_one_guide_under_two_names_is_read_once(project, claude):
    project.write({"AGENTS.md": "ONE"})
    project.write({"CLAUDE.md": claude}) if claude else (project.work / "CLAUDE.md").symlink_to("AGENTS.md")
    assert project.read() == ("ONE", [])


@pytest.mark.parametrize(("override", "read"), [("MINE", "MINE"), ("\n", "SHARED")])
def test_an_override_replaces_agents_md_unless_it_is_empty(project, override, read):
    project.write({"AGENTS.md": "SHARED", "AGENTS.override.md": override, "CLAUDE.md": "@AGENTS.md"})
    assert project.read() == (read, [])


def test_imports_are_relative_to_their_file_and_never_in_code(project):
    guide = "See @docs/a.md, (@my\\ docs/c.txt) and ask @alice or x@no.md.\n`@no.md`\n```\n@no.md\n```\n<!-- @no.md -->"
    project.write({"CLAUDE.md": guide, "docs/a.md": "ONE @b.md#top", "docs/b.md": "TWO", "my docs/c.txt": "THREE"})
    project.write({"no.md": "NEVER"})
    assert project.read() == ("ONE TWO THREE", [])


def test_an_import_cycle_is_named_with_its_remedy(project):
    project.write({"CLAUDE.md": "TOP @a.md", "a.md": "ONE @b.md", "b.md": "TWO @a.md"})
    read, [notice] = project.read()
    assert read == "TOP ONE TWO"
    assert notice.endswith("cycle: a.md -> b.md -> a.md. Each file was read once; remove one of these imports.")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("../private.md", "is outside the project"),
        (".env", "may hold secrets"),
        ("vault/plan.md", "a deny or ask rule covers it"),
        ("link.md", "a deny or ask rule covers it"),
        ("missing.md", "cannot be read"),
    ],
)
def test_an_import_that_is_not_read_is_named(project, name, problem):
    project.write({"CLAUDE.md": f"TOP @{name}", "../private.md": "NEVER", ".env": "NEVER", "vault/plan.md": "NEVER"})
    (project.work / "link.md").symlink_to("vault/plan.md")
    read, [notice] = project.read(deny=["Read(vault/**)"])
    assert (read, notice.startswith("CLAUDE.md imports "), problem in notice) == ("TOP", True, True)


def test_a_denied_guide_or_rule_is_not_read(project):
    project.write({"lib/AGENTS.md": "NEVER", ".claude/rules/a.md": "---\npaths: lib\n---\nNEVER"})
    read, notices = project.read("lib/a.py", deny=["Read(**/*.md)"])
    assert (read, [notice.split()[0] for notice in notices]) == ("", [".claude/rules/a.md", "lib/AGENTS.md"])


def test_the_users_own_guide_imports_from_anywhere_but_not_the_settings(project):
    project.write({"../user/AGENTS.md": "@../notes.md @more.md @config.toml", "../notes.md": "ONE"})
    project.write({"../user/more.md": "TWO", "../user/config.toml": "NEVER"})
    read, [notice] = project.read()
    assert (read, "config.toml, which may hold secrets" in notice) == ("ONE TWO", True)


def test_imports_go_four_deep(project):
    project.write({"CLAUDE.md": "@1.md"} | {f"{n}.md": f"DEEP @{n + 1}.md" for n in range(1, 6)})
    read, [notice] = project.read()
    assert (read.count("DEEP"), "5.md, which is more than 4 imports deep" in notice) == (4, True)


def test_the_number_of_words_that_are_looked_for_is_limited(project):
    project.write({"CLAUDE.md": " ".join(["@a.md", *(f"@user{n}" for n in range(1000)), "@b.md"])})
    project.write({"a.md": "ONE", "b.md": "NEVER"})
    read, [notice] = project.read()
    assert (read, "more than 1000 `@` words" in notice) == ("ONE", True)


def test_guides_have_a_limit_in_all(project):
    project.write({f".claude/rules/{n}.md": f"RULE {n}".ljust(MAX_GUIDE_BYTES, ".") for n in range(9)})
    read, [notice] = project.read()
    assert (read.count("RULE"), notice.startswith(".claude/rules/8.md was not read")) == (8, True)


@pytest.mark.parametrize(
    ("paths", "matching", "other"),
    [
        ("*.md", "docs/a.md", "a.py"),
        ("/*.md", "a.md", "docs/a.md"),
        ("src/*.{ts,tsx}", "src/a.tsx", "src/deep/a.ts"),
        ("src/api", "src/api/v1/a.py", "lib/src/api/a.py"),
        ("db/**, !db/old/**", "db/t.sql", "db/old/t.sql"),
    ],
)
def test_a_rule_with_paths_applies_only_to_them(project, paths, matching, other):
    project.write({".claude/rules/a.md": f"---\npaths: {paths}\n---\nRULE"})
    assert [project.read(), project.read(other), project.read(matching)] == [("", []), ("", []), ("RULE", [])]


def test_a_rule_whose_paths_cannot_be_read_always_applies(project):
    project.write({".claude/rules/a.md": "---\nname: [\npaths: db\n---\nRULE"})
    read, [notice] = project.read()
    assert (read, notice.startswith(".claude/rules/a.md has invalid YAML")) == ("RULE", True)


def test_guides_on_the_way_to_a_path_are_read_outermost_first(project):
    project.write({"AGENTS.md": "NEVER", "other/AGENTS.md": "NEVER", "a/AGENTS.md": "ONE", "a/b/CLAUDE.md": "THREE"})
    project.write({"a/.claude/rules/b.md": "---\npaths: b/**\n---\nTWO"})
    assert project.read("a/b/new/file.py") == ("ONE TWO THREE", [])
    assert project.read("file.py", "..") == ("", [])


def test_a_nested_guide_joins_once_and_again_when_it_changes(rig):
    rig.file("AGENTS.md", "the top guide")
    rig.file("lib/CLAUDE.md", "the nested guide @../AGENTS.md")
    read = call("read_file", path=str(rig.file("lib/a.py", "pass")))
    agent, session = rig.open()
    rig.turn(agent, session)
    assert "the nested guide" not in rig.last.text
    rig.turn(agent, session, read, read)
    assert (rig.last.text.count("the top guide"), rig.last.text.count("the nested guide")) == (1, 1)
    rig.file("lib/CLAUDE.md", "the new guide")
    rig.turn(agent, session, read)
    assert "the new guide" in rig.last.text


def test_the_user_is_told_once_that_a_guide_is_cut(rig):
    guide = rig.file("AGENTS.md", "word " * MAX_GUIDE_BYTES)
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.turn(agent, session)
    assert agent.text("agent_thought_chunk").count(f"{guide} is cut at 64 KB") == 1


def test_an_additional_directory_brings_its_guides(rig):
    rig.file("../api/AGENTS.md", "the second guide")
    rig.file("../api/v1/AGENTS.md", "its nested guide")
    agent, api = rig.editor(), rig.root / "api"
    session = agent.ask("session/new", cwd=str(rig.work), mcpServers=[], additionalDirectories=[str(api)])["sessionId"]
    rig.turn(agent, session, call("read_file", path=str(rig.file("../api/v1/a.py", "pass"))))
    assert ("the second guide" in rig.last.items[0].text, "its nested guide" in rig.last.text) == (True, True)
