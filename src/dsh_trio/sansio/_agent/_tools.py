"""Python functions and types, as tools that the model can call."""

import functools
import inspect
import math
import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import NoneType, SimpleNamespace
from typing import Annotated, Any, TypeAliasType, get_args, get_type_hints

import msgspec

from ..._errors import ToolError
from .._json import dumps, repair
from . import _foreign

OUTPUT_TOOL = "submit_output"
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A typed function, described by its signature and docstring.

    Plain functions are wrapped for you; make one yourself to choose the name or description.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        import docstring_parser

        if not callable(function):
            raise TypeError(f"a tool must be a function, not {type(function).__name__}")
        source, bound = function, set()
        while isinstance(source, functools.partial):
            bound |= set(source.keywords)
            source = source.func
        self.function = function
        name = name or str(getattr(source, "__name__", type(source).__name__))
        self.name = check_tool_name(name, "a tool", "; Tool(function, name=...) sets the name")
        routine = _routine(source)
        doc = docstring_parser.parse(inspect.getdoc(source) or _own_doc(routine))
        notes = {param.arg_name: param.description for param in doc.params}
        # What a partial binds is the caller's choice, so the model must not override it.
        parameters = [p for p in signature_of(function).parameters.values() if p.name not in bound]
        try:
            fields = [_field(p, _hint(p, routine), notes.get(p.name)) for p in parameters]
            arguments = msgspec.defstruct(
                "Arguments", fields, kw_only=True, forbid_unknown_fields=True
            )
            schema = object_schema(arguments)
        except (ImportError, NameError, TypeError) as error:
            raise TypeError(f"tool {self.name!r}: {error}") from None
        self._decoder = msgspec.json.Decoder(arguments, dec_hook=_foreign.decode)
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.spec: dict[str, Any] = {
            "name": self.name,
            "description": description or (doc.description or "").strip() or self.name,
            "parameters": schema,
        }
        _check_sendable(self.spec, f"tool {self.name!r}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def bind(self, arguments: str) -> Callable[[], Any]:
        """The function with these JSON arguments validated, or a ToolError for the model."""
        keywords = msgspec.structs.asdict(_validate(self._decoder, arguments, "arguments"))
        positional = [keywords.pop(name) for name in self._positional]
        return functools.partial(self.function, *positional, **keywords)


def signature_of(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Its annotations may name what is imported only for type checking."""
    return inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
    )


def check_tool_name(name: str, what: str, hint: str = "") -> str:
    if not _NAME.fullmatch(name) or name == OUTPUT_TOOL:
        raise ValueError(
            f"{name!r} cannot name {what}: use up to 64 ASCII letters, digits, '_' or '-',"
            f" other than {OUTPUT_TOOL!r}{hint}"
        )
    return name


def tools_by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool]:
    if callable(tools) or isinstance(tools, str):
        raise TypeError("tools must be a list of functions")
    named: dict[str, Tool] = {}
    for given in tools:
        tool = given if isinstance(given, Tool) else Tool(given)
        first = named.setdefault(tool.name, tool)
        if (first.function, first.spec) != (tool.function, tool.spec):
            raise ValueError(f"two tools are named {tool.name!r}")
    return named


class OutputTool:
    """The tool through which the model hands in a value of the caller's type."""

    def __init__(self, type: Any) -> None:
        # Tool arguments are always an object, whatever the caller's type is.
        try:
            field = "output", _foreign.with_unions_of_models(type)
            wrapper = msgspec.defstruct("Submission", [field])
            schema = object_schema(wrapper)
        except (NameError, TypeError) as error:
            raise TypeError(f"output={type!r} cannot be read from JSON: {error}") from None
        self._decoder = msgspec.json.Decoder(wrapper, dec_hook=_foreign.decode)
        self.spec: dict[str, Any] = {
            "name": OUTPUT_TOOL,
            "description": "Hand in your final answer, as your last action, when you are asked to.",
            "parameters": schema,
            "rootOnly": True,
        }
        _check_sendable(self.spec, f"output={type!r}")

    def read(self, arguments: str) -> Any:
        """The validated value, or a ToolError that tells the model what was wrong."""
        return _validate(self._decoder, arguments, "output").output


def object_schema(type: Any) -> dict[str, Any]:
    """JSON Schema with references inlined, as many gateways need; only recursion keeps them."""
    _foreign.refuse_hidden_checks(type)
    definitions: dict[str, Any] = {}
    describe = functools.partial(_foreign.describe, definitions=definitions)
    try:
        (root,), components = msgspec.json.schema_components([type], schema_hook=describe)
    except RecursionError:
        raise TypeError(
            "a type alias refers to itself; let a dataclass or a pydantic model do that, or use Any"
        ) from None
    definitions |= components
    recursive: dict[str, Any] = {}

    def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        reference = node.get("$ref")
        name = reference.removeprefix("#/$defs/") if isinstance(reference, str) else None
        if name is None or name not in definitions:
            # A discriminator's mapping would point at the definitions that are inlined.
            dropped = "discriminator" if "anyOf" in node else None
            inlined = {key: inline(item, enclosing) for key, item in node.items() if key != dropped}
            return _with_enum_type(inlined)
        if name not in enclosing:
            siblings = {key: item for key, item in node.items() if key != "$ref"}
            return inline(definitions[name], (*enclosing, name)) | siblings
        if name not in recursive:
            recursive[name] = {}
            recursive[name] = inline(definitions[name], (name,))
        return node

    schema: dict[str, Any] = inline(root, ())
    del schema["title"]
    return schema | ({"$defs": recursive} if recursive else {})


def _with_enum_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Strict gateways refuse an enum that has no `type`, and a list of types."""
    values = schema.get("enum")
    if not isinstance(values, list) or "type" in schema:
        return schema
    by_type: dict[str, list[Any]] = {}
    for value in values:
        by_type.setdefault(_JSON_TYPES[type(value)], []).append(value)
    choices = [{"type": name, "enum": members} for name, members in by_type.items()]
    rest = {key: item for key, item in schema.items() if key != "enum"}
    return rest | (choices[0] if len(choices) == 1 else {"anyOf": choices})


def _routine(source: Any) -> Any:
    """The function whose scope the annotations were written in."""
    source = inspect.unwrap(source)
    if inspect.isclass(source):
        return inspect.unwrap(source.__init__)
    return source if inspect.isroutine(source) else inspect.unwrap(source.__call__)


def _own_doc(routine: Any) -> str:
    return inspect.cleandoc(routine.__doc__ or "") if hasattr(routine, "__code__") else ""


def _hint(parameter: inspect.Parameter, routine: Any) -> Any:
    """One at a time, as the others may name what is imported only for type checking."""
    if parameter.annotation is parameter.empty:
        return Any
    enclosing = {each.__name__: each for each in getattr(routine, "__type_params__", ())}
    for index, cell in enumerate(getattr(routine, "__closure__", None) or ()):
        with suppress(ValueError):  # Not assigned yet.
            enclosing[routine.__code__.co_freevars[index]] = cell.cell_contents
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    scope = getattr(routine, "__globals__", {})
    try:
        hint = get_type_hints(holder, scope, enclosing, include_extras=True)["hint"]
        while isinstance(hint, TypeAliasType):  # It may hold the parameter's description.
            hint = hint.__value__
        return hint
    except NameError as error:
        raise TypeError(
            f"the type of {parameter.name!r} is unknown at run time ({error}); "
            "define or import it at the top of the module"
        ) from None


def _check_sendable(spec: dict[str, Any], what: str) -> None:
    try:
        dumps(spec)
    except ValueError as error:
        raise ValueError(f"{what} cannot be described in JSON: {error}") from None


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, ...]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"the model cannot fill {parameter}; name each parameter")
    if any(map(_foreign.is_foreign_constraint, (parameter.default, *_annotations(hint)))):
        raise TypeError(
            f"the pydantic constraint on {parameter.name!r} would be ignored; put the parameters "
            "in a model, or use msgspec.Meta"
        )
    hint = _foreign.with_unions_of_models(hint)
    # Other tool libraries read Annotated[str, "the city"] as a description.
    texts = [item for item in getattr(hint, "__metadata__", ()) if isinstance(item, str)]
    if note := " ".join(texts) or note:
        hint = Annotated[hint, msgspec.Meta(description=note)]
    default = parameter.default
    if default is parameter.empty:
        return parameter.name, hint
    is_finite = isinstance(default, float) and math.isfinite(default)
    if default is None or is_finite or isinstance(default, bool | int | str):
        return parameter.name, hint, default
    return parameter.name, hint, msgspec.field(default_factory=lambda: default)


def _annotations(hint: Any) -> Iterator[Any]:
    yield from getattr(hint, "__metadata__", ())
    for argument in get_args(hint):
        yield from _annotations(argument)


def _validate(decoder: msgspec.json.Decoder[Any], text: str, what: str) -> Any:
    try:
        value = decoder.decode(repair(text.encode()))
        _foreign.fill_defaults(value)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"Invalid {what}: {error}") from None
    return value
