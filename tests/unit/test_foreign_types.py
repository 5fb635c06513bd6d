"""Paths and pydantic models in tools and outputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import pydantic
import pytest

from dsh_trio import Tool, TurnError, open_harness
from dsh_trio.sansio import RunSpec
from dsh_trio.testing import Call, FakeRuntime


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(5, gt=0)


class Order(pydantic.BaseModel):
    lines: list[Line]


async def place(order: Order, log: Path) -> list[object]:
    return [order, log / "today"]


async def test_they_are_validated_and_returned():
    def call(line):
        return Call("place", {"order": {"lines": [line]}, "log": "logs"})

    script = [call({"count": -1}), call({}), Call("submit_output", {"output": {"count": 2}})]
    with FakeRuntime(script) as fake:
        async with open_harness(**fake.options(), tools=[place]) as harness:
            result = await harness.run("Order.", output=Line)
    assert "greater than 0" in fake.requests[1].tool_results[0]
    assert json.loads(fake.requests[2].tool_results[0]) == [{"lines": [{"count": 5}]}, "logs/today"]
    assert result.output == Line(count=2)
    schema = json.dumps(Tool(place).spec["parameters"])
    assert "exclusiveMinimum" in schema
    assert "$ref" not in schema


class Note(pydantic.BaseModel):
    text: str


type Entry = Line | Order


async def test_a_union_of_models_is_read_as_the_one_that_fits():
    got = []

    async def book(
        entries: Sequence[Entry | Note], last: Annotated[Line | Order | None, "The last."] = None
    ):
        got.append((entries, last))

    script = [
        Call("book", {"entries": [{"count": 0}]}),
        Call("book", {"entries": [{"count": 1}, {"lines": [{}]}], "last": None}),
        Call("submit_output", {"output": {"lines": []}}),
    ]
    with FakeRuntime(script) as fake:
        async with open_harness(**fake.options(), tools=[book]) as harness:
            result = await harness.run("Book.", output=Line | Order)
    assert "greater than 0" in fake.requests[1].tool_results[0]
    assert got == [([Line(count=1), Order(lines=[Line()])], None)]
    assert result.output == Order(lines=[])
    last = Tool(book).spec["parameters"]["properties"]["last"]
    assert [each.get("title") for each in last["anyOf"]] == ["Line", "Order", None]
    assert last["description"] == "The last."


async def test_an_invalid_text_output_names_its_fault():
    with FakeRuntime(['{"count": "z"}'] * 3) as fake:
        async with open_harness(**fake.options()) as harness:
            with pytest.raises(TurnError, match="valid integer"):
                await harness.run("Count.", output=Line)


def as_default(n: int = pydantic.Field(5)): ...
def as_annotation(n: list[Annotated[int, pydantic.Field(gt=0)]]): ...
def unreadable(n: complex): ...


@pydantic.dataclasses.dataclass
class Refund:
    amount: pydantic.PositiveInt


@dataclass
class Score:
    points: Annotated[int, pydantic.Field(le=10)]


@dataclass
class Node:
    name: Annotated[str, pydantic.Field(description="This one checks nothing.")]
    children: list[Node]


def in_a_pydantic_dataclass(refunds: list[Refund]): ...
def in_a_dataclass(score: Score | None): ...


def test_an_output_with_checks_that_would_be_skipped_is_refused():
    for kind in Refund, Score, pydantic.PositiveInt:
        with pytest.raises(TypeError, match="would be ignored"):
            RunSpec("s", "Go.", output=kind)
    assert RunSpec("s", "Go.", output=Node).output.read('{"output": {"name": "a", "children": []}}')


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (as_default, "constraint on 'n' would be ignored"),
        (as_annotation, "constraint on 'n' would be ignored"),
        (in_a_pydantic_dataclass, "checks in .*Refund.* would be ignored"),
        (in_a_dataclass, "would be ignored"),
        (unreadable, "complex cannot be read from JSON; use"),
    ],
)
def test_what_would_be_misread_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        Tool(function)


@dataclass
class Box:
    width: int
    unit: str = "cm"


class Shelf(msgspec.Struct):
    boxes: dict[str, list[Box]]


async def test_a_dataclass_keeps_the_fields_that_have_defaults():
    def measure(shelf: Shelf) -> list[object]:
        return [shelf, msgspec.json.decode('{"width": 2}', type=Box)]

    shelf = {"boxes": {"top": [{"width": 1}]}}
    script = [Call("measure", {"shelf": shelf}), Call("submit_output", {"output": {"width": 3}})]
    with FakeRuntime(script) as fake:
        async with open_harness(**fake.options(), tools=[measure]) as harness:
            result = await harness.run("Measure.", output=Box)
    one, two, three = ({"width": width, "unit": "cm"} for width in (1, 2, 3))
    assert json.loads(fake.requests[1].tool_results[0]) == [{"boxes": {"top": [one]}}, two]
    assert msgspec.to_builtins(result.output) == three


def test_two_models_keep_their_own_nested_types_of_one_name():
    def holding(**fields):
        return pydantic.create_model("Holder", item=(pydantic.create_model("Item", **fields), ...))

    def book(order: holding(sku=(str, ...)), invoice: holding(cents=(int, ...))): ...

    properties = Tool(book).spec["parameters"]["properties"]
    fields = [each["properties"]["item"]["required"] for each in properties.values()]
    assert fields == [["sku"], ["cents"]]
