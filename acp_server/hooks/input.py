"""Builds the JSON object that a hook reads on its standard input."""

import os

from acp_protocol.values.base import JsonObject
from acp_runtime.base.claude_code import THEIR_MODES, agent_names, their_input, tool_names
from acp_runtime.ports.hooks import HookCall

_NO_TRANSCRIPT = os.devnull  # sessions are not files; a script that opens this finds it empty, and does not crash


def event_of(call: HookCall) -> str:
    return call.point if call.success else "PostToolUseFailure"


def names_to_match(call: HookCall) -> tuple[str, ...]:
    """Return the names that a matcher is compared with: the tool's, the agent's or the cause's."""
    if call.point in ("SubagentStart", "SubagentStop"):
        return agent_names(call.agent)
    return tool_names(call.tool) if call.tool else (call.cause,)


def input_of(call: HookCall) -> JsonObject:
    fields: JsonObject = {
        "session_id": call.root_id,
        "transcript_path": _NO_TRANSCRIPT,
        "cwd": call.cwd,
        "permission_mode": THEIR_MODES[call.mode],
        "hook_event_name": event_of(call),
    }
    if call.session_id != call.root_id:
        fields |= {"agent_id": call.session_id, "agent_type": agent_names(call.agent)[0]}
    if call.tool:
        tool_input = their_input(call.tool, call.arguments, call.cwd)
        fields |= {"tool_name": tool_names(call.tool)[0], "tool_input": tool_input, "tool_use_id": call.call}
    match call.point:
        case "SessionStart":
            fields["source"] = call.cause
        case "UserPromptSubmit":
            fields["prompt"] = call.text
        case "PostToolUse" if call.success:
            fields["tool_response"] = _response(call, fields["tool_input"])
        case "PostToolUse":
            fields |= {"error": call.text, "is_interrupt": False}
        case "Stop" | "SubagentStop":
            fields |= {"stop_hook_active": call.again, "last_assistant_message": call.text}
            if call.point == "SubagentStop":
                fields["agent_transcript_path"] = _NO_TRANSCRIPT
        case "PreCompact":
            fields |= {"trigger": call.cause, "custom_instructions": None}
    return fields


def _response(call: HookCall, tool_input: JsonObject) -> JsonObject:
    response: JsonObject = {"success": True, "output": call.text}
    match call.tool:
        case "shell":
            response |= {"stdout": call.text, "stderr": "", "interrupted": False, "isImage": False}
        case "write_file" | "edit_file":
            response["filePath"] = tool_input["file_path"]
        case "read_file":
            response["file"] = {"filePath": tool_input["file_path"], "content": call.text}
        case _:
            response["content"] = [{"type": "text", "text": call.text}]
    return response
