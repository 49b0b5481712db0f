"""The four tools as the calling model sees them: their arguments, and the report that each returns."""

from typing import Annotated, Any

import msgspec
from mcp import types
from msgspec import Meta, Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.progress import TurnResult
from acp_runtime import Failure

MAX_WAIT_S = 50  # most clients give up on a call after 60 s

INSTRUCTIONS = (
    "Delegates coding tasks to another agent, which can read, edit and run commands. It knows nothing of your "
    "conversation, so put all that it needs in the prompt. Several tasks may run at once."
)

TaskId = Annotated[str, Meta(description="From start_task")]
Seconds = Annotated[float, Meta(ge=0, description=f"How long to wait for the report, up to {MAX_WAIT_S} seconds")]


class Arguments(Struct, forbid_unknown_fields=True):
    pass


class StartTask(Arguments):
    """Start a task, and return its report. If its status is "running", call wait_task with its id."""

    prompt: str
    cwd: Annotated[str, Meta(description="The directory to work in. By default, the workspace")] = ""
    isolated: Annotated[bool, Meta(description="Work in a copy, and merge at the end. For parallel edits")] = False
    until: Annotated[str, Meta(description="A shell command that must succeed before the task is done")] = ""
    output_schema: Annotated[JsonObject, Meta(description="A JSON Schema for the answer")] = {}
    wait_s: Seconds = MAX_WAIT_S


class WaitTask(Arguments):
    """Wait for a task, and return its latest report."""

    id: TaskId
    wait_s: Seconds = MAX_WAIT_S


class MessageTask(Arguments):
    """Steer a running task, or give more work to one that has stopped. It remembers what it did."""

    id: TaskId
    message: str
    wait_s: Seconds = MAX_WAIT_S


class CancelTask(Arguments):
    """Stop a task. What it has changed stays."""

    id: TaskId


type Call = StartTask | WaitTask | MessageTask | CancelTask

_TOOLS: dict[str, type[Call]] = {
    "start_task": StartTask,
    "wait_task": WaitTask,
    "message_task": MessageTask,
    "cancel_task": CancelTask,
}


def list_tools() -> list[types.Tool]:
    _, schemas = msgspec.json.schema_components(_TOOLS.values())
    tools = []
    for name, arguments in _TOOLS.items():
        schema = schemas[arguments.__name__]
        del schema["title"]
        hints = types.ToolAnnotations(read_only_hint=arguments is WaitTask)
        tools.append(
            types.Tool(name=name, description=schema.pop("description"), input_schema=schema, annotations=hints)
        )
    return tools


def read_call(name: str, arguments: dict[str, Any]) -> Call:
    if name not in _TOOLS:
        raise Failure("unknown_tool", f"there is no tool called {name[:100]!r}; there are: {', '.join(_TOOLS)}")
    try:
        given = {key: value for key, value in arguments.items() if value is not None}
        call: Call = msgspec.convert(given, _TOOLS[name], strict=False)
    except msgspec.ValidationError as error:
        raise Failure("invalid_input", f"invalid arguments for {name}: {error}") from None
    return call


def running_report(task: str, activity: str) -> types.CallToolResult:
    return _result({"id": task, "status": "running", "text": activity, "changes": [], "next": "Call wait_task."})


def final_report(task: str, result: TurnResult) -> types.CallToolResult:
    fields = msgspec.to_builtins(result)
    report = {"id": task, "status": result.stop_reason, "text": result.text, "changes": fields["changes"]}
    optional = "structured", "goal", "costUsd", "costEstimated", "error", "unmerged", "denied", "notices"
    report |= {name: fields[name] for name in optional if fields.get(name, ()) != ()}
    if result.error and result.error.reason == "interrupted":
        report["next"] = "To go on from where it stopped, call message_task."
    return _result(report, is_error=result.stop_reason == "error")


def refusal(failure: Failure) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=failure.message)], is_error=True)


def _result(report: JsonObject, *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=msgspec.json.encode(report).decode())  # for clients without structured content
    return types.CallToolResult(content=[text], structured_content=report, is_error=is_error)
