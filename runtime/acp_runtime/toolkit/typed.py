"""A tool whose arguments are declared once, as a struct, for both the model's schema and their validation."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Literal

import msgspec

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import ToolSpec
from acp_runtime.base.output import head
from acp_runtime.ports.tool import Action, ToolContext, ToolError

type Effect = Literal["none", "read", "write", "execute"]

# Arguments with which other agents' tools let a model label a call. They change nothing, so they are ignored.
_LABELS = {"comment", "description", "explanation", "intent", "justification", "label", "purpose", "reason", "title"}
_PORTABLE_KEYWORDS = ("type", "description", "enum", "required")


class TypedTool[A: msgspec.Struct]:
    """A tool made from a struct of arguments and a function that prepares a call.

    Describe an argument with `Annotated[..., Meta(description=...)]`. Its constraints are checked, but not sent.
    `effect` is the most that the tool does in the workspace, and `parallel` lets its calls overlap with others.
    A model that prefers patches is offered it in place of the tool that it `replaces`.
    """

    def __init__(
        self,
        name: str,
        description: str,
        arguments: type[A],
        prepare: Callable[[A, ToolContext], Action],
        *,
        effect: Effect = "none",
        parallel: bool = False,
        replaces: str | None = None,
    ) -> None:
        self.name = name
        self._description = description
        self._arguments = arguments
        self._prepare = prepare
        self.effect = effect
        self.parallel = parallel
        self.replaces = replaces

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self._description, _schema_of(self._arguments))

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        return self._prepare(self._validate(arguments), context)

    def _validate(self, arguments: JsonObject) -> A:
        known = self._arguments.__struct_encode_fields__
        given = {name: value for name, value in arguments.items() if value is not None}
        if unknown := [name for name in given if name not in known and name not in _LABELS]:
            raise self._misuse(f"Unknown argument `{'`, `'.join(unknown)}`")
        try:
            return msgspec.convert(given, self._arguments, strict=False)
        except msgspec.ValidationError as error:
            raise self._misuse(str(error)) from None

    def _misuse(self, problem: str) -> ToolError:
        schema = self.spec.input_schema
        names = (name if name in schema.get("required", ()) else f"{name}?" for name in schema["properties"])
        return ToolError(f"{head(problem, 500)}. Call it as {self.name}({', '.join(names)}).")


@cache
def _schema_of(arguments: type[msgspec.Struct]) -> JsonObject:
    schema = msgspec.json.schema(arguments)
    return _portable(schema, schema["$defs"])


def _portable(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Return the schema in the subset that every provider takes: no references, titles or unions with null."""
    if "$ref" in schema:
        named = definitions[schema["$ref"].rpartition("/")[2]]
        schema = {key: value for key, value in named.items() if key != "description"} | schema  # not its docstring
    if "anyOf" in schema:
        (only,) = (choice for choice in schema["anyOf"] if choice != {"type": "null"})
        schema = _portable(only, definitions) | schema
    plain = {key: schema[key] for key in _PORTABLE_KEYWORDS if schema.get(key)}
    if "enum" in plain:
        plain["type"] = "string" if isinstance(plain["enum"][0], str) else "integer"
    if "items" in schema:
        plain["items"] = _portable(schema["items"], definitions)
    if "properties" in schema:
        plain["properties"] = {name: _portable(each, definitions) for name, each in schema["properties"].items()}
    return plain
