import json
import re
import subprocess
import sys

import jsonschema
import msgspec
import pytest

from acp_protocol.values.tools import PlanStep
from acp_runtime.ports.tool import ToolError
from acp_runtime.toolkit.arguments import repaired
from acp_runtime.tools.builtin import BUILTIN_TOOLS
from support.model import call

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
        ("read_file", {"path": "a", "offset": -1}, ">= 0 - at `$.offset`"),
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


async def test_a_label_is_ignored_and_an_argument_that_may_matter_is_refused(bench):
    bench.file("a", b"one\n")
    assert await bench.text("read_file", path="a", description="Look at a", encoding=None) == "1\tone"
    with pytest.raises(ToolError, match="Unknown argument `encoding`"):
        bench.prepare("read_file", path="a", encoding="latin-1")


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        ({"type": "integer"}, "7", 7),
        ({"type": "boolean"}, "True", True),
        ({"type": "array", "items": {"type": "number"}}, '["1.5", 2]', [1.5, 2]),
        ({"anyOf": [{"$ref": "#/$defs/Point"}, {"type": "null"}]}, '{"x": "1"}', {"x": 1}),
        ({"type": ["integer", "string"]}, "7", "7"),
        ({"anyOf": [{"type": "integer"}, {}]}, "7", "7"),
        ({"type": "integer"}, "1.5", "1.5"),
        ({"type": "array"}, "a, b", "a, b"),
        ({"$ref": "#/$defs/Loop"}, "7", "7"),
    ],
)
def test_a_string_is_decoded_only_where_it_can_mean_nothing_else(schema, sent, meant):
    known = {"Point": {"type": "object", "properties": {"x": {"type": "integer"}}}, "Loop": {"$ref": "#/$defs/Loop"}}
    assert repaired({"a": sent}, {"type": "object", "properties": {"a": schema}, "$defs": known}) == {"a": meant}


def test_the_gate_and_the_tool_both_get_the_repaired_arguments(rig, connect):
    asked, steps = [], [{"content": "Sand", "status": "pending"}]
    gate = {
        "security/authorizeTool": lambda request: asked.append(request["arguments"]) or {"decision": "allow"},
        "security/screenInput": lambda _: {"outcome": "pass"},
    }
    host, session = connect(gate)
    rig.steps = [call("update_plan", steps=json.dumps(steps))]
    host.turn(session)
    assert (asked, rig.last.results()) == ([{"steps": steps}], ["Plan updated: 0 of 1 steps completed."])
