"""Types that tools commonly use and msgspec does not know: paths and pydantic's models."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

import msgspec


def describe(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of `kind`. What it refers to is added to `definitions`."""
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if not hasattr(kind, "model_json_schema"):
        raise TypeError(
            f"{kind.__name__} cannot be read from JSON; use built-in types, dataclasses, "
            "TypedDicts, enums, msgspec structs or pydantic models"
        )
    schema: dict[str, Any] = kind.model_json_schema(ref_template="#/$defs/model_{model}")
    definitions.update({f"model_{name}": each for name, each in schema.pop("$defs", {}).items()})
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


def is_foreign_constraint(value: object) -> bool:
    """Whether it is a default or an annotation that msgspec would pass over in silence."""
    return type(value).__module__.startswith(("pydantic", "annotated_types"))
