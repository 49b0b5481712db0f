"""The result of a turn or a subagent, with its answer as the type that was asked for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeForm, cast

import msgspec
from msgspec.structs import replace
lazy from pydantic import TypeAdapter

from acp_client.errors import AcpError
from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import StopReason, Usage, unfenced
from acp_protocol.values.progress import ChangedFile, GoalResult, TurnResult, combined_changes
lazy from acp_client.signatures import TerseSchema

# Methods default to `str`, since pyright would take a default of None to be the answer's type.
type OutputType[T] = TypeForm[T] | type[str] | None

MAX_CORRECTIONS = 2  # of an answer that fits the schema and fails a validator
_QUOTED_CHARACTERS = 200


class Output[T = str]:
    """The type of an answer: plain text, or whatever pydantic can validate."""

    def __init__(self, kind: OutputType[T]) -> None:
        self.schema: JsonObject | None = None
        if isinstance(kind, dict):
            raise TypeError("output is a type; for a JSON Schema, use Annotated[Any, pydantic.WithJsonSchema(schema)]")
        if kind is not None and kind is not str:
            self._adapter: TypeAdapter[T] = TypeAdapter(cast(TypeForm[T], kind))
            self.schema = self._adapter.json_schema(schema_generator=TerseSchema)

    def result(self, ended: TurnResult) -> Result[T]:
        result = Result(ended.stop_reason, ended.text, ended.usage, ended, self)
        if ended.stop_reason == "error":
            raise _failure(result)
        return result

    def correction(self, ended: TurnResult) -> str | None:
        """Return a prompt that says why the type's validators refuse an answer, or None if they do not."""
        if ended.stop_reason != "completed":
            return None
        try:
            self.read(ended)
        except ValueError as error:
            quoted = ended.text[:_QUOTED_CHARACTERS]  # other turns may have followed it
            return f"Your answer that starts {quoted} is not valid: {error}\nAnswer again, with nothing but the JSON."
        return None

    def read(self, ended: TurnResult) -> T:
        if self.schema is None:
            return cast(T, ended.text)
        if ended.structured is None:  # it is null, or the turn was started without a type
            return self._adapter.validate_json(unfenced(ended.text))
        return self._adapter.validate_json(msgspec.json.encode(ended.structured))


@dataclass(frozen=True)
class Result[T = str]:
    stop_reason: StopReason
    text: str  # of the last reply, even if that was cut short
    usage: Usage  # subagents included
    _ended: TurnResult = field(repr=False)
    _output: Output[T] = field(repr=False, compare=False)

    @property
    def changes(self) -> tuple[ChangedFile, ...]:
        """The files that the work added, modified or deleted."""
        return self._ended.changes

    @property
    def cost_usd(self) -> float | None:
        """What the work cost, subagents included. It is None if its models are free."""
        return self._ended.cost_usd

    @property
    def cost_estimated(self) -> bool:
        """Whether that cost is an estimate."""
        return self._ended.cost_estimated

    @property
    def denied(self) -> tuple[str, ...]:
        """The titles of the calls that were denied."""
        return self._ended.denied

    @property
    def notices(self) -> tuple[str, ...]:
        """What the user should be told, apart from the answer."""
        return self._ended.notices

    @property
    def unmerged(self) -> tuple[ChangedFile, ...]:
        """The files that an isolated subagent has changed only in its copy."""
        return self._ended.unmerged

    @property
    def goal(self) -> GoalResult | None:
        """What the latest check of `until` found."""
        return self._ended.goal

    @cached_property
    def output(self) -> T:
        """The answer. Raises `TurnFailed` if the work stopped before it had one."""
        if self.stop_reason != "completed":
            raise _failure(self)
        try:
            return self._output.read(self._ended)
        except ValueError as error:  # a validator can be stricter than the schema that the server checked
            raise TurnFailed("invalid_output", f"the answer is not valid: {error}", self) from error


class TurnFailed(AcpError):
    """A turn or a subagent has no answer. `result` holds its partial text and its usage."""

    def __init__(self, reason: str, message: str, result: Result[Any]) -> None:
        super().__init__(message)
        self.reason, self.result = reason, result


def combined(first: TurnResult, second: TurnResult) -> TurnResult:
    """Return the later of two results, with what both have spent and changed."""
    goal = second.goal
    if goal and first.goal:
        goal = replace(goal, changed_checks=combined_changes(first.goal.changed_checks, goal.changed_checks))
    costs = [each.cost_usd for each in (first, second) if each.cost_usd is not None]
    return replace(
        second,
        usage=first.usage + second.usage,
        changes=combined_changes(first.changes, second.changes),
        cost_usd=sum(costs) if costs else None,
        cost_estimated=first.cost_estimated or second.cost_estimated,
        denied=first.denied + second.denied,
        notices=first.notices + second.notices,
        goal=goal,
    )


def _failure(result: Result[Any]) -> TurnFailed:
    if fault := result._ended.error:
        return TurnFailed(fault.reason, fault.message, result)
    return TurnFailed(result.stop_reason, f"the turn stopped without an answer: {result.stop_reason}", result)
