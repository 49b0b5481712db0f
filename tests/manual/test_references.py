"""The manual's links lead somewhere, and its commands, settings and names agree with the code."""

import re
import shlex
import subprocess

import pytest

from acp_protocol.sdk.openrpc import document
from acp_runtime.models.providers import PRESETS
from acp_runtime.tools.builtin import builtin_names
from acp_server.cli.arguments import parse
from acp_server.settings.schema import Config
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags
from support.manual import PAGES, ROOT, examples, prose

each_page = pytest.mark.parametrize("page", PAGES)


def links(path):
    found = re.findall(r'\]\(([^)\s]+)\)|<img src="([^"]+)"', prose(path))
    return [link for link in map("".join, found) if "://" not in link]


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, origin):
    name, _, anchor = link.partition("#")
    target = origin.parent / name if name else origin
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("path", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_links_lead_to_a_file_and_a_heading(path):
    assert [link for link in links(path) if not leads_somewhere(link, path)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links(PAGES["README"])}
    assert set(PAGES.values()) - linked == {PAGES["README"]}


def test_the_source_names_only_pages_that_exist():
    places = "acp_server", "benchmarks", "clients", "deploy", "protocol", "runtime", "Makefile"
    search = ["grep", "-rIohE", "--exclude-dir=node_modules", r"\bdocs/[a-z]+\.md(#[a-z0-9-]+)?", *places]
    named = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert [link for link in named if not leads_somewhere(link, PAGES["README"])] == []


def test_the_architecture_names_only_files_that_exist():
    folders = [ROOT / each for each in ("", "acp_server", "protocol", "protocol/acp_protocol", "runtime")]
    folders.append(ROOT / "runtime/acp_runtime")
    named = re.findall(r"`([\w/]+(?:\.py|/))`", prose(PAGES["architecture"]))
    assert named
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []


def test_every_command_line_is_valid():
    text = "\n".join(block for page in PAGES for block in examples(page, "sh"))
    lines = re.findall(r"(?m)(?:^|\| |-- )acp-server ([^#<\n]*)", text)
    lines += re.findall(r"`acp-server (\w+ [^`]*)`", "".join(map(prose, PAGES.values())))
    assert lines
    for line in lines:
        parse(shlex.split(line.replace("MODE", "edit")))  # exits on wrong usage


def test_every_example_of_settings_is_valid(monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "ACP_SERVER_HOME": str(tmp_path)})
    default = Settings(Flags(), config_text="").config
    for page in PAGES:
        for text in examples(page, "toml"):
            assert Settings(Flags(), config_text=text).config != default, page


def setting_names(section):
    for name, default in zip(section.__struct_fields__, section.__struct_defaults__, strict=True):
        yield name
        if hasattr(default, "__struct_fields__"):
            yield from setting_names(default)


def test_every_setting_provider_tool_and_method_is_named():
    text = "".join(path.read_text() for path in PAGES.values())
    methods = [each["name"].removeprefix("host/") for each in document({})["methods"]]
    names = [*setting_names(Config), *PRESETS, *builtin_names(), *methods]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
