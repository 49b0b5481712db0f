import datetime
import sys
import threading
from functools import partial, update_wrapper
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from acp_client import CallHostTool, tool


class Place(BaseModel):
    city: str


def call_with(**arguments):
    return CallHostTool("child", "general", "call-1", "f", arguments, "parent")


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    days: How far ahead.",
        ":param days: How far ahead.",
        "Parameters\n----------\ndays\n    How far ahead.",
    ],
)
def test_descriptions_come_from_any_style_of_docstring(section):
    def forecast(days: int = 1): ...

    forecast.__doc__ = f"The weather.\n\nIn Celsius.\n\n{section}"
    spec = tool(forecast).spec
    assert (spec.name, spec.description, spec.read_only) == ("forecast", "The weather.\n\nIn Celsius.", False)
    assert spec.input_schema == {
        "type": "object",
        "properties": {"days": {"type": "integer", "default": 1, "description": "How far ahead."}},
        "additionalProperties": False,
    }


@pytest.mark.anyio
async def test_arguments_arrive_as_the_types_that_were_declared():
    @tool(name="plan", description="Plan a trip.", read_only=True)
    def trip(json: Place, _on: Annotated[datetime.date, Field(strict=True)], by: CallHostTool, n: int = Field(2, gt=0)):
        return [json.city, _on.year, by.session_id, n]

    assert (trip.spec.name, trip.spec.description, trip.spec.read_only) == ("plan", "Plan a trip.", True)
    assert list(trip.spec.input_schema["properties"]) == ["json", "_on", "n"]
    arguments = {"json": {"city": "Oslo"}, "_on": "2030-01-02"}
    assert (await trip.run(call_with(**arguments))).output == '["Oslo",2030,"child",2]'
    refused = await trip.run(call_with(**arguments, n=0))
    assert not refused.success
    assert "greater than 0" in refused.output


@pytest.mark.anyio
async def test_functions_methods_and_partials_stay_callable():
    class Counter:
        count = 40

        @tool
        async def add(self, amount: int) -> int:
            """Add."""
            return self.count + amount

    def scale(factor: int, value: int) -> int:
        """Scale."""
        return factor * value

    double = tool(partial(scale, 2), name="double")
    assert (await Counter().add(2), double(4), tool(scale).__name__) == (42, 8, "scale")
    assert (await Counter().add.run(call_with(amount=1))).output == "41"
    assert (double.spec.description, list(double.spec.input_schema["properties"])) == ("Scale.", ["value"])


@pytest.mark.anyio
@pytest.mark.parametrize(
    "bind",
    [
        lambda query: partial(query, tenant="alice"),
        lambda query: partial(tool(query), tenant="alice"),
        lambda query: tool(partial(query, tenant="alice"), name="inner"),
        lambda query: update_wrapper(partial(query, "alice"), query),
        lambda query: partial(update_wrapper(partial(query, tenant="alice"), query)),
    ],
)
async def test_what_a_partial_binds_is_hidden_and_fixed(bind):
    def query(tenant: str, text: str):
        """Look it up."""
        yield tenant

    bound = tool(bind(query), name="query")
    assert (bound.spec.description, list(bound.spec.input_schema["properties"])) == ("Look it up.", ["text"])
    assert "alice" not in str(bound.spec)
    assert (await bound.run(call_with(text="a"))).output == '["alice"]'
    assert not (await bound.run(call_with(text="a", tenant="bob"))).success


@pytest.mark.anyio
async def test_generators_run_to_their_end_without_holding_up_the_loop():
    def plain():
        yield threading.current_thread() is threading.main_thread()

    async def awaited():
        yield 1

    assert [(await tool(each).run(call_with())).output for each in (plain, awaited)] == ["[false]", "[1]"]


@pytest.mark.anyio
async def test_an_exit_in_a_generator_or_a_validator_is_a_failed_result():
    def leave(code):
        sys.exit(code)

    async def generator(code: int):
        yield leave(code)

    def validated(code: Annotated[int, AfterValidator(leave)]): ...

    for function in generator, validated:
        assert "SystemExit: 3" in (await tool(function).run(call_with(code=3))).output


def test_what_cannot_be_a_tool_says_why():
    def loose(**options): ...

    with pytest.raises(TypeError, match=r"loose .* `\*\*options`"):
        _ = tool(loose).spec
    with pytest.raises(TypeError, match="name="):
        tool(partial(print))
