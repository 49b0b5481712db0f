"""The SDK protocol as an OpenRPC document, derived from its declarations.

A type's description is its docstring, and a field's is the comment at the end of its line.
"""

import inspect
import io
import tokenize
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from acp_protocol import errors
from acp_protocol.acp.content import ContentBlock
from acp_protocol.methods import Notification, Request
from acp_protocol.sdk import host, methods
from acp_protocol.values import messages, progress, tools
from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.capabilities import CAPABILITIES

Method = Request[Any, Any] | Notification[Any]

_SCHEMAS = "#/components/schemas/"
_DESCRIPTION = (
    "JSON-RPC 2.0 on standard input and output, one message to a line. A method's `x-sender` is the side that sends"
    " it, and its `x-params` is the schema of its params as one object. One with an `x-capability` is used only if the"
    " client has named that capability in `initialize`. One without a result is a notification."
)
# Unions that many types use. Python keeps no name for them, so msgspec would spell them out at each use.
_UNIONS: dict[str, tuple[Any, str]] = {
    "Mode": (tools.Mode, "How much the agent may do without asking."),
    "Effort": (messages.Effort, "How much the model reasons."),
    "StopReason": (messages.StopReason, "Why a turn ended."),
    "ContentBlock": (ContentBlock, "A piece of a prompt."),
    "Content": (messages.Content, "A piece of what the model reads."),
    "Part": (messages.Part, "A piece of the model's reply."),
    "Message": (messages.Message, "A message of the conversation."),
    "ProgressEvent": (progress.ProgressEvent, "What a session is doing. Ignore the types that you do not know."),
}
_ERRORS = {
    "InvalidRequest": (errors.INVALID_REQUEST, "The request is malformed, too large or sent before `initialize`."),
    "InvalidParams": (errors.INVALID_PARAMS, "The params are wrong, and nothing has changed."),
    "NotFound": (errors.NOT_FOUND, "What the params name does not exist."),
    "AuthRequired": (errors.AUTH_REQUIRED, "There is no model, or its key is refused."),
    "Cancelled": (errors.REQUEST_CANCELLED, "The request was withdrawn with `$/cancel_request`."),
    "Failed": (errors.INTERNAL_ERROR, "The work failed."),
}


def document(reasons: Mapping[str, int]) -> JsonObject:
    """Return the document. `reasons` maps each `data.reason` that the server may give to its error's code."""
    declared = list(_declared())
    schemas = _schemas([method for method, _ in declared]) | _error_schemas(
        {**reasons, "invalid_params": errors.INVALID_PARAMS}
    )
    return {
        "openrpc": "1.3.2",
        "info": {"title": "acp-server SDK protocol", "version": str(methods.SDK_VERSION), "description": _DESCRIPTION},
        "methods": [_method(method, sender, schemas) for method, sender in declared],
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "errors": {name: {"code": code, "message": message} for name, (code, message) in _ERRORS.items()},
        },
    }


def _declared() -> Iterator[tuple[Method, str]]:
    """Yield each method with its sender. In each module, the side that answers requests sends the notifications."""
    for module, asker, answerer in ((methods, "client", "server"), (host, "server", "client")):
        for value in vars(module).values():
            if isinstance(value, Request | Notification):
                yield value, asker if isinstance(value, Request) else answerer
    for capability in CAPABILITIES:
        yield from ((request, "server") for request in host.requests_of(capability).values())


def _method(method: Method, sender: str, schemas: JsonObject) -> JsonObject:
    described: JsonObject = {
        "name": method.name,
        "summary": method.summary,
        "x-sender": sender,
        "x-params": _reference(method.params.__name__),
        "paramStructure": "by-name",
        "params": _parameters(schemas[method.params.__name__]),
    }
    if (subject := method.name.removeprefix("host/").partition("/")[0]) in CAPABILITIES and _is_hosts(method):
        described["x-capability"] = subject
    if isinstance(method, Request):
        described["result"] = {"name": method.result.__name__, "schema": _reference(method.result.__name__)}
        if sender == "client":
            described["errors"] = [{"$ref": f"#/components/errors/{name}"} for name in _ERRORS]
    return described


def _is_hosts(method: Method) -> bool:
    return method.name.startswith("host/") or method is host.MODEL_DELTA


def _parameters(params: JsonObject) -> list[JsonObject]:
    """Return a method's params, the required ones first, as OpenRPC demands."""
    required = params["required"]
    names = sorted(params["properties"], key=lambda name: name not in required)
    return [{"name": name, "required": name in required, "schema": params["properties"][name]} for name in names]


def _schemas(declared: list[Method]) -> JsonObject:
    """Return the schema of every type that the methods use, by name."""
    uses: dict[type, list[str]] = {}
    for method in declared:
        uses.setdefault(method.params, []).append(f"the params of `{method.name}`")
        if isinstance(method, Request):
            uses.setdefault(method.result, []).append(f"the result of `{method.name}`")
    kinds = [*(union for union, _ in _UNIONS.values()), *uses]
    inline, schemas = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
    unions = dict(zip(_UNIONS, inline, strict=False))

    schemas = {name: _with_references(schema, unions) for name, schema in schemas.items()}
    for kind in _structs(msgspec.inspect.multi_type_info(kinds)):
        schema = schemas[kind.__name__]  # two types with one name would get longer ones, and fail here
        _describe_fields(kind, schema)
        if "description" not in schema and kind in uses:
            schema["description"] = f"T{', '.join(uses[kind])[1:]}."
    return schemas | {name: {"title": name, "description": _UNIONS[name][1], **unions[name]} for name in unions}


def _structs(found: object) -> set[type[Value]]:
    """Return the classes of all the structs in msgspec's description of some types."""
    match found:
        case msgspec.inspect.StructType(cls=kind, fields=fields) if issubclass(kind, Value):
            return {kind} | _structs(fields)
        case msgspec.Struct():
            return _structs(msgspec.structs.astuple(found))
        case tuple():
            return {kind for each in found for kind in _structs(each)}
    return set()


def _with_references(schema: Any, unions: JsonObject) -> Any:
    """Return a schema in which each of the named unions is replaced by a reference to it."""
    if isinstance(schema, list):
        return [_with_references(each, unions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    for name, union in unions.items():
        if union.items() <= schema.items():
            return _reference(name) | {key: value for key, value in schema.items() if key not in union}
    return {key: _with_references(value, unions) for key, value in schema.items()}


def _describe_fields(kind: type[Value], schema: JsonObject) -> None:
    """Add each field's description, and mark as required the fields that have a default but are always sent."""
    for field in msgspec.structs.fields(kind):
        owner = next(base for base in kind.__mro__ if field.name in inspect.get_annotations(base))
        if comment := _comments(owner).get(field.name):
            schema["properties"][field.encode_name]["description"] = f"{comment[0].upper()}{comment[1:]}."
        can_be_omitted = field.default_factory in (msgspec.NODEFAULT, list, dict, set)
        if not (field.required or (kind.__struct_config__.omit_defaults and can_be_omitted)):
            schema["required"].append(field.encode_name)


@cache
def _comments(kind: type) -> dict[str, str]:
    """Return the comments at the ends of a class's lines, by the name that each line declares."""
    tokens = tokenize.generate_tokens(io.StringIO(inspect.getsource(kind)).readline)
    comments = (token for token in tokens if token.type == tokenize.COMMENT)
    return {token.line.partition(":")[0].strip(): token.string.lstrip("# ") for token in comments}


def _error_schemas(reasons: Mapping[str, int]) -> JsonObject:
    return {
        "ErrorReason": {
            "title": "ErrorReason",
            "description": "A stable word for why a request or a turn failed. `x-codes` has each one's error code.",
            "enum": sorted(reasons),
            "x-codes": dict(sorted(reasons.items())),
        },
        "ErrorData": {
            "title": "ErrorData",
            "description": "The `data` of an error.",
            "type": "object",
            "properties": {
                "reason": _reference("ErrorReason"),
                "sessionId": {"type": "string", "description": "With `unknown_session`: the id that was not found."},
            },
            "required": ["reason"],
        },
    }


def _reference(name: str) -> JsonObject:
    return {"$ref": _SCHEMAS + name}
