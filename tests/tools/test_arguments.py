import re
import subprocess
import sys

import jsonschema
import msgspec
import pytest

from acp_protocol.values.tools import PlanStep
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.builtin import BUILTIN_TOOLS

pytestmark = pytest.mark.anyio


def test_specs_are_small_and_plain():
    encoded = msgspec.json.encode([tool.spec for tool in BUILTIN_TOOLS])
    assert len(encoded) <= 4400
    assert not re.search(rb'"(\$ref|\$defs|title|anyOf|null)"', encoded)
    for tool in BUILTIN_TOOLS:
        jsonschema.Draft202012Validator.check_schema(tool.spec.input_schema)


def test_an_optional_argument_keeps_its_type_and_description():
    schema = BUILTIN_TOOLS[0].spec.input_schema
    assert schema["properties"]["limit"] == {"type": "integer", "description": "Number of lines"}
    assert schema["required"] == ["path"]


def test_starting_loads_nothing_that_is_needed_only_later():
    program = (
        "import sys, acp_runtime.workspace.local, acp_runtime.permissions.gate, acp_runtime.tools.builtin as builtin;"
        "[tool.spec for tool in builtin.BUILTIN_TOOLS]; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"tree_sitter", "difflib", "tempfile", "shutil", "hashlib", "acp_runtime.workspace.search"}


async def test_null_and_quoted_numbers_are_tolerated(bench):
    bench.file("a", b"one\ntwo\n")
    assert await bench.text("read_file", path="a", offset="2", limit=None) == "2\ttwo"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("read_file", {"file": "a"}, "Unknown argument `file`. Call it as read_file(path, offset?, limit?)."),
        ("read_file", {"path": None}, "missing required field `path`"),
        ("read_file", {"path": "a", "offset": 0}, ">= 1 - at `$.offset`"),
        ("read_file", {"path": "a\0"}, "NUL"),
        ("read_file", {"path": "a" * 5000}, "longer than"),
        ("grep", {"pattern": "a\0"}, "NUL"),
        ("shell", {"command": "a\0"}, "NUL"),
        ("shell", {"command": "true", "timeout_s": 60_000}, "<= 1800"),
        ("edit_file", {"path": "a", "old_text": "", "new_text": "b"}, "use write_file"),
        ("update_plan", {"steps": [{"content": "a", "status": "done"}]}, "$.steps[0].status"),
    ],
)
async def test_wrong_arguments_say_what_is_wrong(bench, tool, arguments, message):
    with pytest.raises(ToolError, match=re.escape(message)):
        bench.prepare(tool, **arguments)


async def test_the_plan_reaches_the_user_and_needs_no_permission(bench):
    action = bench.prepare("update_plan", steps=[{"content": "Test", "status": "in_progress"}])
    assert action.access.kind == "none"
    assert (await action.run()).plan == (PlanStep("Test", "in_progress"),)
