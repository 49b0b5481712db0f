"""apply_patch changes several files together, under the rules and hooks of the other edit tools."""

import json
import os

import pytest
from openai.types.responses import response_create_params
from pydantic import TypeAdapter

from acp_runtime.base.errors import Failure, WorkspaceError
from support.agent import choose
from support.model import call
from support.rig import APIS

ASKING = "session/request_permission"
BEFORE = {"edited": b"one\n", "gone": b"bye\n", "old": b"run\n"}
AFTER = {"edited": b"two\n", "new/added": b"hi\n", "new/moved": b"ran\n"}
IMAGE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


ALL_KINDS = (
    "*** Update File: edited\n@@\n-one\n+two\n*** Add File: new/added\n+hi\n*** Delete File: gone\n"
    "*** Update File: old\n*** Move to: new/moved\n@@\n-run\n+ran"
)
PATCH = call("apply_patch", patch=patch(ALL_KINDS))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill(place):
    for name, content in BEFORE.items():
        place.file(name, content)


def offered(rig):
    return {tool.get("function", tool)["name"] for tool in rig.last.body["tools"]} & {"apply_patch", "edit_file"}


@pytest.mark.parametrize("api", APIS)
def test_one_approval_covers_every_file_and_undo_takes_them_back(rig, api):
    fill(rig)
    rig.configure('edit_format = "patch"\n', api)
    agent, session = rig.open("ask")
    agent.handlers[ASKING] = choose("allow_once")
    assert "Moved old to new/moved." in rig.turn(agent, session, PATCH)[0]
    [asked] = agent.params(ASKING)
    assert {os.path.relpath(each["path"], rig.work) for each in asked["toolCall"]["content"]} == {*BEFORE, *AFTER}
    assert files_in(rig.work) == AFTER
    agent.prompt(session, "/undo").result()
    assert files_in(rig.work) == BEFORE


@pytest.mark.parametrize(
    ("model", "setting", "tool"),
    [
        ("lab/openai/gpt-5", "auto", "apply_patch"),
        ("lab/gpt-5", "replace", "edit_file"),
        ("lab/other", "auto", "edit_file"),
    ],
)
def test_gpt_models_get_it_in_place_of_edit_file(rig, model, setting, tool):
    rig.configure(f'free = true\nedit_format = "{setting}"\n', model=model)
    rig.turn(*rig.open())
    assert offered(rig) == {tool}


@pytest.mark.parametrize(
    ("tool_filter", "tools"), [({"deny": ["edit_file"]}, set()), ({"allow": ["edit_file"]}, {"edit_file"})]
)
def test_a_filter_written_for_edit_file_keeps_its_meaning(rig, connect, tool_filter, tools):
    fill(rig)
    rig.configure('edit_format = "patch"\n')
    host, session = connect(mode="full", toolFilter=tool_filter)
    rig.steps = [PATCH]
    host.turn(session)
    assert (offered(rig), files_in(rig.work)) == (tools, BEFORE)


def test_on_the_responses_api_it_takes_plain_text(rig):
    fill(rig)
    rig.configure("free = true\n", "openai-responses", "lab/gpt-5")
    rig.turn(*rig.open("edit"), PATCH)
    body = rig.last.body
    assert [tool["name"] for tool in body["tools"] if tool["type"] == "custom"] == ["apply_patch"]
    made, answer = body["input"][-2:]
    assert (made["input"], answer["type"]) == (patch(ALL_KINDS), "custom_tool_call_output")
    params = TypeAdapter(response_create_params.ResponseInputParam)
    assert params.validate_python([made, answer]) == [made, answer]


@pytest.mark.parametrize("rule", ["edit: new/moved", "edit: gone", "edit: old", "use: apply_patch", "Edit", "Write"])
def test_a_rule_against_any_part_stops_all_of_it(rig, rule):
    fill(rig)
    rig.configure(f"[permissions]\ndeny = [{json.dumps(rule)}]\n")
    assert "denied" in rig.turn(*rig.open("full"), PATCH)[0]
    assert files_in(rig.work) == BEFORE


def test_a_hook_for_edit_and_write_sees_each_file_and_can_block(rig):
    fill(rig)
    command = f"tee -a {rig.root}/seen | grep -q gone && exit 2; exit 0"
    hooks = {"PreToolUse": [{"matcher": "Edit|Write", "hooks": [{"type": "command", "command": command}]}]}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    assert "a hook blocked" in rig.turn(*rig.open("full"), PATCH)[0]
    seen = [json.loads(line)["tool_input"]["file_path"] for line in (rig.root / "seen").read_text().splitlines()]
    assert ({os.path.relpath(path, rig.work) for path in seen}, files_in(rig.work)) == ({*BEFORE, *AFTER}, BEFORE)


def test_it_does_not_add_over_a_file_that_the_model_has_not_read(rig):
    fill(rig)
    [result] = rig.turn(*rig.open("edit"), call("apply_patch", patch=patch("*** Add File: edited\n+mine")))
    assert ("you have not read it" in result, files_in(rig.work)) == (True, BEFORE)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("*** Update File: edited\n-three\n+four", "Edit edited: The hunk with `three` was not found"),
        ("*** Delete File: gone", "does not exist"),
        ("*** Update File: edited\n*** Move to: new/added", "new/added exists"),
        ("*** Delete File: link", "symbolic link"),
    ],
)
async def test_if_one_part_cannot_apply_none_does(bench, last, message):
    fill(bench)
    (bench.root / "link").symlink_to("nowhere")
    with pytest.raises(Failure, match=message):
        await bench.call("apply_patch", patch=patch(ALL_KINDS, last))
    assert files_in(bench.root) == BEFORE


@pytest.mark.anyio
async def test_a_write_that_fails_puts_the_others_back(bench):
    fill(bench)
    with pytest.raises((WorkspaceError, OSError)):  # a folder cannot be made where the patch has just put a file
        await bench.call("apply_patch", patch=patch(ALL_KINDS, "*** Add File: new/added/below\n+x"))
    assert files_in(bench.root) == BEFORE


@pytest.mark.anyio
async def test_a_moved_file_keeps_its_mode_and_encoding(bench):
    bench.file("old", content := "é\r\n".encode("utf-16")).chmod(0o750)
    await bench.call("apply_patch", patch=patch("*** Update File: old\n*** Move to: new"))
    assert (files_in(bench.root), (bench.root / "new").stat().st_mode & 0o777) == ({"new": content}, 0o750)


@pytest.mark.anyio
@pytest.mark.parametrize("content", ["é\r\n".encode("utf-16"), IMAGE])
async def test_a_deletion_that_is_taken_back_keeps_the_mode_and_bytes(bench, monkeypatch, content):
    bench.file("first", content).chmod(0o750)
    bench.file("stuck", b"x")
    unlink = os.unlink

    def unlink_unless_stuck(path):  # no file mode would stop root
        if path.endswith("stuck"):
            raise PermissionError
        unlink(path)

    with monkeypatch.context() as patched, pytest.raises((WorkspaceError, OSError)):  # noqa: PT012
        patched.setattr(os, "unlink", unlink_unless_stuck)
        await bench.call("apply_patch", patch=patch("*** Delete File: first\n*** Delete File: stuck"))
    assert ((bench.root / "first").read_bytes(), (bench.root / "first").stat().st_mode & 0o777) == (content, 0o750)


def test_binary_files_are_moved_and_deleted_and_undo_brings_them_back(rig):
    rig.file("a.png", IMAGE), rig.file("b.png", IMAGE)
    rig.configure('edit_format = "patch"\n')
    agent, session = rig.open("ask")
    text = patch("*** Update File: a.png\n*** Move to: c.png\n*** Delete File: b.png")
    assert rig.turn(agent, session, call("apply_patch", patch=text)) == ["Moved a.png to c.png.\nDeleted b.png."]
    assert files_in(rig.work) == {"c.png": IMAGE}
    agent.prompt(session, "/undo").result()
    assert files_in(rig.work) == {"a.png": IMAGE, "b.png": IMAGE}


@pytest.mark.anyio
@pytest.mark.parametrize("move", ["", "*** Move to: b\n"])
async def test_a_binary_file_is_not_edited(bench, move):
    bench.file("a", IMAGE)
    with pytest.raises(Failure, match="binary file"):
        await bench.call("apply_patch", patch=patch(f"*** Update File: a\n{move}@@\n+x"))


@pytest.mark.anyio
async def test_a_file_that_changed_since_the_approval_is_not_deleted(bench):
    fill(bench)
    action = bench.prepare("apply_patch", patch=patch("*** Delete File: gone"))
    await action.preview()
    bench.file("gone", b"the user's\n")
    with pytest.raises(Failure, match="changed while"):
        await action.run()
