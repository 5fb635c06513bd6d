"""Checks on one value. Each takes the name to blame, and quotes nothing that could be a secret."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

StrPath = str | os.PathLike[str]
Check = Callable[[str, Any], None]
_LARGEST_JS_INTEGER = 2**53 - 1


def absolute(path: StrPath) -> str:
    """`path` as the user meant it here, since the runtime runs in another directory."""
    return os.path.abspath(os.path.expanduser(path))


def known_options(given: Iterable[str], known: Collection[str], others: Iterable[str] = ()) -> None:
    """`others` are keywords that the caller has taken out. A remark may follow each."""
    if unknown := next((name for name in given if name not in known), None):
        import difflib

        listed = sorted({*known, *others})
        names = {each.split()[0] for each in listed} - {unknown}
        close = difflib.get_close_matches(unknown, names, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else "."
        raise TypeError(f"unknown option {unknown!r}{hint} The options: {', '.join(listed)}")


def expect(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def flag(name: str, value: Any) -> None:
    expect(name, value, bool, "True or False")


def string(name: str, value: Any) -> None:
    expect(name, value, str, "a string")
    if "\0" in value:
        raise ValueError(f"{name} must not contain a NUL character")


def text(name: str, value: Any) -> None:
    string(name, value)
    if not value.strip():
        raise ValueError(f"{name} must not be empty")


def count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not 0 <= value <= _LARGEST_JS_INTEGER:
        raise ValueError(f"{name} must be positive and below 2**53 (0 means unset), not {value}")


def seconds(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not value > 0:
        raise ValueError(f"{name} must be more than 0 seconds, not {value}")


def argument(name: str, value: Any) -> None:
    string(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def path(name: str, value: Any) -> None:
    text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _existing(kind: str, exists: Callable[[str], bool]) -> Check:
    def check(name: str, value: Any) -> None:
        path(name, value)
        if not exists(absolute(value)):
            raise ValueError(f"{name} is not an existing {kind}: {absolute(value)}")

    return check


file = _existing("file", os.path.isfile)
directory = _existing("directory", os.path.isdir)


def storage(name: str, value: Any) -> None:
    path(name, value)
    if os.path.exists(absolute(value)):
        directory(name, value)


def matching(pattern: str, rule: str) -> Check:
    def check(name: str, value: Any) -> None:
        expect(name, value, str, "a string")
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{name} must be {rule}")

    return check


def one_of(choices: tuple[str, ...]) -> Check:
    def check(name: str, value: Any) -> None:
        string(name, value)
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

    return check


def url(name: str, value: Any) -> None:
    text(name, value)
    try:
        parts = urlsplit(value.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", value.strip()):
        raise ValueError(f"{name} must be an http:// or https:// URL with a host")
    if "@" in parts.netloc:
        raise ValueError(f"{name} must not hold a user name or password: the runtime refuses them")


def base_url(name: str, value: Any) -> None:
    url(name, value)
    if "?" in value or "#" in value:
        raise ValueError(f"{name} must have no query or fragment, as a path is appended to it")


def list_of(item: Check) -> Check:
    def check(name: str, value: Any) -> None:
        # A lone Model is a named tuple, and so a sequence too.
        if (
            isinstance(value, str | bytes)
            or hasattr(value, "_fields")
            or not isinstance(value, Sequence)
        ):
            raise TypeError(f"{name} must be a list, not {type(value).__name__}")
        for index, each in enumerate(value):
            item(f"{name}[{index}]", each)

    return check


def mapping_of(key: Check, item: Check) -> Check:
    def check(name: str, value: Any) -> None:
        expect(name, value, Mapping, "a mapping")
        for label, each in value.items():
            key(f"each key of {name}", label)
            item(f"{name}[{label!r}]", each)

    return check


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def fields(name: str, value: Any, kind: type, **checks: Check) -> None:
    expect(name, value, kind, f"a {kind.__name__}")
    for field, check in checks.items():
        check(f"{name}.{field}", getattr(value, field))
