"""A guide imports nothing secret or outside its project, and front matter is read or refused with a message.

An input is one Markdown file, which is read as a guide, as a rule and as a command.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.front_matter import parse
from acp_runtime.customize.imports import GuideReader
from acp_runtime.customize.template import Template

MAX_BYTES = 500
SEEDS = [
    b"See @docs/a.md, (@link.md) and @../outside.md.\n```\n@.env\n```\n`@x.md` <!-- @y.md --> @a\\ b.md @~/c",
    b'---\ndescription: Use if: so #1\npaths:\n  - **/*.ts\narguments: [a, b]\n---\n!`echo $0 "$a"` \\$1 $ARGUMENTS',
    b"---\nname: a\ntools: [Read]\nargument-hint: [x] [y]\n---\n```!\nls '$ARGUMENTS[1]'\n```\n${CLAUDE_SKILL_DIR}",
]
WORDS = [*b'@ ../ ./ ~/ .md .env link.md docs/ ` ``` <!-- --- : - [ { & * ! | > " $1 \\ \0'.split(b" "), b"\n", b" "]

_folder = tempfile.TemporaryDirectory()
_top = Path(_folder.name).resolve()
_project = _top / "project"
_HIDDEN = "hidden words " * 50  # longer than any input
for _name, _text in {
    "outside.md": _HIDDEN,
    "project/.env": _HIDDEN,
    "project/a b.md": "@docs/a.md",
    "project/docs/a.md": "@../AGENTS.md",
}.items():
    (_top / _name).parent.mkdir(parents=True, exist_ok=True)
    (_top / _name).write_text(_text)
(_project / "link.md").symlink_to(_top / "outside.md")
(_project / "loop.md").symlink_to(_project / "loop.md")


def check(data):
    (guide := _project / "AGENTS.md").write_bytes(data)
    for is_rule in False, True:
        reader = GuideReader(lambda path: path.endswith(".env"))
        reader.add(str(guide), str(_project), is_rule=is_rule)
        assert _HIDDEN.strip().encode() not in "".join([*reader.texts.values(), *reader.notices]).encode()
    with suppress(BrokenFile):
        document = parse(text := data.decode(errors="replace"))
        template = Template.of(document, text, is_skill=False)
        assert "argument" in template.fill("argument " * 3)
        assert len(template.shell_commands(text)) == len(template.shell_commands(""))
