"""What a hook is told on its standard input."""

import os

from acp_protocol.values.base import JsonObject
from acp_runtime.base.claude_code import THEIR_MODES, agent_names, their_input, tool_names
from acp_runtime.ports.hooks import HookCall

_NO_TRANSCRIPT = os.devnull  # sessions are not files; a script that opens this finds it empty, and does not crash


def event_of(call: HookCall) -> str:
    return call.point if call.success else "PostToolUseFailure"


def subject_of(call: HookCall) -> tuple[str, ...]:
    """The names of what a matcher chooses by."""
    if call.point in ("SubagentStart", "SubagentStop"):
        return agent_names(call.agent)
    return tool_names(call.tool) if call.tool else (call.cause,)


def question_of(call: HookCall) -> JsonObject:
    question: JsonObject = {
        "session_id": call.root_id,
        "transcript_path": _NO_TRANSCRIPT,
        "cwd": call.cwd,
        "permission_mode": THEIR_MODES[call.mode],
        "hook_event_name": event_of(call),
    }
    if call.session_id != call.root_id:
        question |= {"agent_id": call.session_id, "agent_type": agent_names(call.agent)[0]}
    if call.tool:
        tool_input = their_input(call.tool, call.arguments, call.cwd)
        question |= {"tool_name": tool_names(call.tool)[0], "tool_input": tool_input, "tool_use_id": call.call}
    match call.point:
        case "SessionStart":
            question["source"] = call.cause
        case "UserPromptSubmit":
            question["prompt"] = call.text
        case "PostToolUse" if call.success:
            question["tool_response"] = _response(call, question["tool_input"])
        case "PostToolUse":
            question |= {"error": call.text, "is_interrupt": False}
        case "Stop" | "SubagentStop":
            question |= {"stop_hook_active": call.again, "last_assistant_message": call.text}
            if call.point == "SubagentStop":
                question["agent_transcript_path"] = _NO_TRANSCRIPT
        case "PreCompact":
            question |= {"trigger": call.cause, "custom_instructions": None}
    return question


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
