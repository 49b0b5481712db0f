"""A function's signature and docstring as a JSON Schema. This loads pydantic, so it is imported on first use."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from acp_protocol.sdk.host import CallHostTool


class TerseSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, since they cost tokens in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Signature:
    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._contexts: list[str] = []
        fields: dict[str, Any] = {}
        fixed = _fixed(function)  # the model neither sees nor sets those
        for parameter in inspect.signature(function, eval_str=True).parameters.values():
            if parameter.name in fixed:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the tool {name} must take each argument by its own name, and `{parameter}` does not")
            if parameter.annotation is CallHostTool:
                self._contexts.append(parameter.name)
            else:
                fields[f"argument_{parameter.name}"] = _field(parameter)  # `json` or `_id` cannot name a field
        self._model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        self.schema = self._model.model_json_schema(schema_generator=TerseSchema)
        del self.schema["title"]

        docstring = docstring_parser.parse(_docstring(function))
        self.description = (docstring.description or "").strip()
        for each in docstring.params:
            if each.description and each.arg_name in self.schema["properties"]:
                self.schema["properties"][each.arg_name].setdefault("description", each.description)

    def bind(self, call: CallHostTool) -> dict[str, Any]:
        """Return the call's arguments, converted to the types that the function asks for."""
        values = self._model.model_validate_json(to_json(call.arguments))  # as JSON, so that strict types parse too
        arguments = {field.removeprefix("argument_"): value for field, value in values}
        return arguments | dict.fromkeys(self._contexts, call)

    @staticmethod
    def render(result: object) -> str:
        return result if isinstance(result, str) else to_json(result, fallback=str).decode()


def _fixed(function: Callable[..., object]) -> set[str]:
    """Return the parameters that a partial binds, through any number of wrappers."""
    if not isinstance(function, partial):
        return _fixed(function.__wrapped__) if hasattr(function, "__wrapped__") else set()
    inner = _fixed(function.func)
    free = [name for name in inspect.signature(function.func).parameters if name not in inner]
    return {*inner, *free[: len(function.args)], *function.keywords}


def _docstring(function: Callable[..., object]) -> str | None:
    if function.__doc__ != partial.__doc__:
        return function.__doc__
    return _docstring(function.func if isinstance(function, partial) else function.__wrapped__)  # type: ignore[attr-defined]


def _field(parameter: inspect.Parameter) -> object:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[kind, pydantic.Field(alias=parameter.name)], default
