"""Types that tools commonly use and msgspec does not know: paths and pydantic's models."""

import dataclasses
import operator
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import NoneType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

import msgspec

_SCALARS = frozenset({str, int, float, bool, type(None)})


class _Choice(type):
    """Passes for one model in the place of a union of them, which msgspec refuses."""

    def __instancecheck__(cls, instance: object) -> bool:
        return True


def with_unions_of_models(hint: Any, seen: tuple[Any, ...] = ()) -> Any:
    """`hint`, in which pydantic itself reads each union of its models."""
    if isinstance(hint, TypeAliasType) and hint not in seen:
        value = with_unions_of_models(hint.__value__, (*seen, hint))
        return hint if value is hint.__value__ else value
    origin, parts = get_origin(hint), get_args(hint)
    changed = tuple(with_unions_of_models(part, seen) for part in parts)
    kinds = [part for part in changed if part is not NoneType]
    if origin is Union and len(kinds) > 1 and all(map(_is_model, kinds)):
        from pydantic import TypeAdapter

        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        reads = {"model_json_schema": adapter.json_schema}
        return _Choice("Choice", (), reads | {"model_validate_json": adapter.validate_json})
    return origin[changed] if any(map(operator.is_not, changed, parts, strict=True)) else hint


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def describe(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of `kind`. What it refers to is added to `definitions`."""
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if not _is_model(kind):
        raise TypeError(
            f"{kind.__name__} cannot be read from JSON; use built-in types, dataclasses, "
            "TypedDicts, enums, msgspec structs or pydantic models"
        )
    prefix = f"model{len(definitions)}_"  # Two models may each have an `Item` of their own.
    schema: dict[str, Any] = kind.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
    definitions.update({prefix + name: each for name, each in schema.pop("$defs", {}).items()})
    return schema


def decode(kind: Any, value: Any) -> Any:
    if issubclass(kind, PurePath):
        return kind(value)
    return kind.model_validate_json(msgspec.json.encode(value))


def encode(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"{type(value).__name__} has no JSON form")


def fill_defaults(value: Any) -> None:
    """msgspec 0.23 leaves a dataclass's defaults on its class, and then encodes it without them."""
    parts: Iterable[Any]
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, (list, tuple, set, frozenset)):
        parts = value
    elif isinstance(value, msgspec.Struct):
        parts = msgspec.structs.astuple(value)
    elif hasattr(type(value), "__attrs_attrs__"):
        parts = [getattr(value, field.name, None) for field in value.__attrs_attrs__]
    elif dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        parts = [getattr(value, name) for name in names]
        for name, part in zip(names, parts, strict=True):
            if part is getattr(type(value), name, dataclasses.MISSING):
                getattr(value, "__dict__", {}).setdefault(name, part)
    else:
        return
    for part in parts:
        if type(part) not in _SCALARS:
            fill_defaults(part)


def is_foreign_constraint(value: object) -> bool:
    """Whether it is a default or an annotation that msgspec would pass over in silence."""
    return type(value).__module__.startswith(("pydantic", "annotated_types"))


def refuse_hidden_checks(hint: Any, seen: set[Any] | None = None) -> None:
    """msgspec reads dataclasses and the like itself, and would skip pydantic's checks in them."""
    seen = set() if seen is None else seen
    if _is_model(hint):
        return
    notes = list(getattr(hint, "__metadata__", ()))
    if isinstance(hint, type):
        notes += getattr(hint, "__pydantic_fields__", {}).values()
    checks = isinstance(hint, type) and getattr(hint, "__pydantic_decorators__", None)
    # A Field with no `metadata` only describes.
    if (checks and (checks.field_validators or checks.model_validators)) or any(
        is_foreign_constraint(note) and getattr(note, "metadata", True) for note in notes
    ):
        raise TypeError(
            f"the pydantic checks in {hint} would be ignored; use a BaseModel, or msgspec.Meta"
        )
    if "NoExtraItems" not in repr(getattr(hint, "__extra_items__", "NoExtraItems")):
        raise TypeError(f"the extra items of {hint} would be dropped; use a field that is a dict")
    parts = [get_origin(hint), *get_args(hint)]
    if isinstance(hint, type | TypeAliasType) and hint not in seen:
        seen.add(hint)
        with suppress(NameError):  # msgspec names what it cannot resolve.
            if isinstance(hint, TypeAliasType):
                parts.append(hint.__value__)
            else:
                parts += get_type_hints(hint, include_extras=True).values()
    for part in filter(None, parts):
        refuse_hidden_checks(part, seen)
