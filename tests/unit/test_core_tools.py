"""Tools as people write them. Every annotation here is a string until the tool resolves it."""

from __future__ import annotations

import enum
import functools
import json
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import msgspec
import pytest

from dsh_trio import Tool, ToolError
from dsh_trio.sansio import Options, RunSpec
from tests import core_wire as wire
from tests.core_wire import Wire

if TYPE_CHECKING:
    from sqlite3 import Connection


class Unit(enum.Enum):
    CELSIUS = "c"
    KELVIN = "k"


@dataclass
class Place:
    city: str
    tags: list[str] = field(default_factory=list)


class Window(TypedDict):
    start: date
    days: NotRequired[int]


@dataclass
class Node:
    children: list[Node]


@dataclass
class Touchy:
    key: str

    def __post_init__(self):
        {"known": 1}[self.key]


def properties(function):
    return Tool(function).spec["parameters"]["properties"]


def call(function, **arguments):
    return Tool(function).bind(json.dumps(arguments))()


def test_structured_parameters_are_inlined_and_arrive_typed():
    def forecast(place: Place, window: Window, unit: Unit, detail: Literal["low", "high"] = "low"):
        """Get the forecast.

        Args:
            place: Where to look.
        """
        return place, window, unit, detail

    spec = Tool(forecast).spec
    assert (spec["name"], spec["description"]) == ("forecast", "Get the forecast.")
    assert "$ref" not in json.dumps(spec)
    assert spec["parameters"]["required"] == ["place", "window", "unit"]
    found = properties(forecast)
    assert (found["place"]["description"], found["place"]["required"]) == (
        "Where to look.",
        ["city"],
    )
    assert found["unit"]["enum"] == ["c", "k"]
    assert (sorted(found["detail"]["enum"]), found["detail"]["default"]) == (["high", "low"], "low")
    values = call(forecast, place={"city": "Oslo"}, window={"start": "2030-01-02"}, unit="k")
    assert values == (Place("Oslo"), {"start": date(2030, 1, 2)}, Unit.KELVIN, "low")


def test_a_recursive_parameter_keeps_a_reference_that_resolves():
    def count(root: Node):
        return root

    schema = Tool(count).spec["parameters"]
    reference = {"$ref": "#/$defs/Node"}
    assert schema["properties"]["root"]["properties"]["children"]["items"] == reference
    assert schema["$defs"]["Node"]["properties"]["children"]["items"] == reference
    assert call(count, root={"children": [{"children": []}]}) == Node([Node([])])


def test_annotated_gives_limits_and_descriptions():
    def search(query: Annotated[str, "What to find."], top: Annotated[int, msgspec.Meta(gt=0)]): ...

    assert properties(search) == {
        "query": {"type": "string", "description": "What to find."},
        "top": {"type": "integer", "exclusiveMinimum": 0},
    }
    with pytest.raises(ToolError, match=r"\$\.top"):
        call(search, query="x", top=0)


def test_types_that_the_model_never_sees_need_not_exist():
    def query(sql: str, db: Connection) -> Connection:
        return sql, db

    bound = functools.partial(query, db="the database")
    assert list(properties(bound)) == ["sql"]
    assert call(bound, sql="x") == ("x", "the database")
    with pytest.raises(ToolError, match="unknown field `db`"):
        call(bound, sql="x", db="another")
    with pytest.raises(TypeError, match=r"'query'.*'db'.*Connection.*top of the module"):
        Tool(query)


def test_a_local_type_is_found_if_the_function_uses_it():
    @dataclass
    class Point:
        x: int

    def shift(point: Point):
        return Point(point.x + 1)

    def show(point: Point): ...

    assert call(shift, point={"x": 1}) == Point(2)
    with pytest.raises(TypeError, match="'Point' is not defined"):
        Tool(show)


def test_methods_objects_classes_and_decorated_functions():
    class Atlas:
        def find(self, place: Place):
            """Find it."""
            return place

        def __call__(self, place: Place):
            """Find it."""
            return place

    def find(scale: int, place: Place, /):
        """Find it."""
        return place

    @functools.wraps(Atlas().find)
    def logged(*args, **kwargs):
        return Atlas().find(*args, **kwargs)

    for function in (Atlas().find, Atlas(), functools.partial(find, 2), logged):
        assert Tool(function).spec["description"] == "Find it."
        assert call(function, place={"city": "Oslo"}) == Place("Oslo")
    assert call(Place, city="Oslo") == Place("Oslo")

    @functools.cache
    def convert(unit: Unit):
        return unit

    assert call(convert, unit="c") is Unit.CELSIUS


def test_defaults_are_the_functions_own():
    seen, marker = [], object()

    def note(items: list[str] = seen, ratio: float = 0.5, cap: float = float("inf"), raw=marker):
        return items, ratio, cap, raw

    assert properties(note)["ratio"] == {"type": "number", "default": 0.5}
    assert call(note) == ([], 0.5, float("inf"), marker)
    assert call(note)[0] is seen


def test_no_parameters_and_no_docstring():
    def now(): ...

    spec = Tool(now).spec
    assert spec["description"] == "now"
    assert (spec["parameters"]["type"], spec["parameters"]["properties"]) == ("object", {})
    assert Tool(now).bind("{}").keywords == {}


def test_what_cannot_be_a_tool_is_refused_at_once():
    def spread(*names: str): ...

    def opaque(tool: Tool): ...

    def fine(): ...

    for make, error, cause in [
        (lambda: Tool(lambda: 1), ValueError, "name="),
        (lambda: Tool("read"), TypeError, "must be a function"),
        (lambda: Tool(spread), TypeError, "name each parameter"),
        (lambda: Tool(opaque), TypeError, "tool 'opaque'"),
        (lambda: Tool(fine, description="\ud83d"), ValueError, "tool 'fine'"),
        (lambda: RunSpec("s", "hi", tools=fine), TypeError, "list of functions"),
        (
            lambda: RunSpec("s", "hi", tools=[fine, Tool(lambda: 1, name="fine")]),
            ValueError,
            "two tools",
        ),
        (lambda: RunSpec("s", "hi", output=Tool), TypeError, "cannot be read from JSON"),
        (lambda: RunSpec("s", "hi", output={"type": "object"}), TypeError, "output="),
    ]:
        with pytest.raises(error, match=cause):
            make()


def job_for(function, arguments):
    runtime = Wire()
    run = runtime.start(tools=[function])
    runtime.call(function.__name__, arguments)
    return runtime, run, runtime.jobs


def echo(text: str = ""): ...


def test_a_surrogate_in_arguments_is_replaced():
    _, _, (job,) = job_for(echo, r'{"text":"a\ud83d"}')
    assert job.bind().keywords == {"text": "a\ufffd"}


def test_bad_arguments_go_back_to_the_model():
    for arguments in ('{"text":5}', "[]", "{", '{"text":' + "[" * 100_000):
        runtime, run, _ = job_for(echo, arguments)
        runtime.do_jobs()
        assert runtime.last()["result"]["text"].startswith("Invalid arguments")
        assert not run.done


def test_results_become_text():
    for value, text in [
        ("plain", "plain"),
        (None, "null"),
        (
            [Place("Ås"), Unit.KELVIN, date(2030, 1, 2)],
            '[{"city":"Ås","tags":[]},"k","2030-01-02"]',
        ),
        ({1: {2}}, '{"1":[2]}'),
        (["not-utf-8-\udcff"], '["not-utf-8-?"]'),
    ]:
        runtime, _, (job,) = job_for(echo, "{}")
        job.finish(value)
        assert runtime.last()["result"] == {"ok": True, "text": text}


def test_a_result_that_is_not_json_names_the_tool():
    circular = []
    circular.append(circular)
    _, _, (job,) = job_for(echo, "{}")
    for value in (object(), float("nan"), circular, {(1, 2): 3}):
        with pytest.raises(TypeError, match="tool 'echo' returned what is not JSON"):
            job.finish(value)
    assert not job.done


def test_a_type_that_raises_fails_its_run_and_not_the_reader():
    def touch(value: Touchy): ...

    runtime, run, _ = job_for(touch, '{"value":{"key":"other"}}')
    runtime.do_jobs()
    runtime.confirm_stops()
    assert isinstance(run.error, KeyError)

    runtime = Wire()
    run = runtime.start(output=Touchy)
    runtime.feed(wire.said("s", '{"key":"other"}'), wire.turn_end("s"), wire.status("s", "idle"))
    runtime.do_jobs()
    runtime.confirm_stops()
    assert isinstance(run.error, KeyError)


def test_an_exception_that_is_false_fails_its_run():
    class Problems(Exception):
        def __len__(self):
            return 0

    def check():
        raise Problems

    runtime, run, _ = job_for(check, "{}")
    runtime.do_jobs()
    runtime.confirm_stops()
    assert isinstance(run.error, Problems)


def test_every_enum_has_a_type():
    def pick(
        unit: Unit, size: Literal[1, 2], mixed: Literal["auto", 3], enum: list[Literal["a"]]
    ): ...

    properties = Tool(pick).spec["parameters"]["properties"]
    assert (properties["unit"]["type"], properties["size"]["type"]) == ("string", "integer")
    assert properties["enum"]["items"] == {"type": "string", "enum": ["a"]}
    assert sorted(choice["type"] for choice in properties["mixed"]["anyOf"]) == [
        "integer",
        "string",
    ]


def test_one_function_may_be_named_at_two_levels():
    def fine(): ...

    assert list(Options().add(tools=[fine]).add(tools=[fine]).tools) == ["fine"]
