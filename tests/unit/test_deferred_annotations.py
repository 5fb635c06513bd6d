"""Tools, hooks and outputs whose annotations Python evaluates only when someone asks."""

import inspect
import json
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic
import pytest
import typing_extensions

import dsh_trio
from dsh_trio import Tool, ToolError
from dsh_trio.sansio import RunSpec

if TYPE_CHECKING:
    from sqlite3 import Connection

type City = Annotated[str, "Where to look."]
type Unit = Literal["c", "k"]
type Few[T] = list[T]
type Json = int | list[Json]
type Positive = pydantic.PositiveInt


def properties(function):
    return Tool(function).spec["parameters"]["properties"]


def test_a_type_for_checkers_may_stand_where_the_model_fills_nothing():
    def count(db: Connection, table: str) -> Connection: ...
    def allow(name: Connection, arguments: Connection) -> Connection: ...

    assert properties(partial(count, db=None)) == {"table": {"type": "string"}}
    assert RunSpec("s", "Hi.", before_tool=allow).options.before_tool == (allow,)


def test_a_type_for_checkers_is_named_where_the_model_must_fill_it():
    def plain(db: Connection): ...
    def nested(db: list[Connection] | None): ...

    for function in plain, nested:
        with pytest.raises(TypeError, match=r"'db' is unknown at run time.*Connection"):
            Tool(function)


def test_local_and_optional_types():
    @dataclass
    class Place:
        inside: Place | None = None

    def visit(place: Place | None = None, days: int | None = None):
        return place, days

    assert Tool(visit).bind('{"place": {"inside": {}}}')() == (Place(Place()), None)


def test_type_aliases_keep_their_descriptions_and_checks():
    def weather(city: City, units: Few[Unit]):
        return city, units

    assert properties(weather)["city"] == {"type": "string", "description": "Where to look."}
    tool = Tool(weather)
    assert tool.bind(json.dumps({"city": "Oslo", "units": ["k"]}))() == ("Oslo", ["k"])
    with pytest.raises(ToolError, match="units"):
        tool.bind(json.dumps({"city": "Oslo", "units": ["f"]}))
    assert RunSpec("s", "Hi.", output=Few[Unit]).output.read('{"output": ["c"]}') == ["c"]


@pytest.mark.parametrize("hint", [Positive, list[Positive], Few[Positive], Positive | None])
def test_an_alias_hides_no_check_that_would_be_skipped(hint):
    def pay(amount: hint): ...

    with pytest.raises(TypeError, match="would be ignored"):
        Tool(pay)
    with pytest.raises(TypeError, match="would be ignored"):
        RunSpec("s", "Hi.", output=hint)


class Open(typing_extensions.TypedDict, extra_items=int):
    name: str


@pytest.mark.parametrize("hint, cause", [(Json, "refers to itself"), (Open, "would be dropped")])
def test_what_cannot_be_read_whole_is_refused_with_its_cause(hint, cause):
    def take(value: hint): ...

    with pytest.raises(TypeError, match=f"tool 'take'.*{cause}"):
        Tool(take)
    with pytest.raises(TypeError, match=f"output=.*{cause}"):
        RunSpec("s", "Hi.", output=hint)


def test_a_quoted_annotation_may_name_a_type_parameter():
    def first[T](items: "list[T]"): ...  # noqa: UP037

    assert properties(first)["items"]["type"] == "array"


@pytest.mark.parametrize("name", ["asyncio", "launch", "sansio", "sync", "testing", None])
def test_our_own_signatures_can_be_inspected(name):
    """`help`, `mock.create_autospec` and web frameworks do so."""
    module = getattr(dsh_trio, name) if name else dsh_trio
    values = [getattr(module, each) for each in module.__all__]
    members = [
        m for value in values if inspect.isclass(value) for _, m in inspect.getmembers(value)
    ]
    signatures = [inspect.signature(each) for each in values + members if inspect.isfunction(each)]
    assert signatures
