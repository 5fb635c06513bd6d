"""The agent options that a batch's task may carry: those that are plain data."""

from collections.abc import Collection, Iterator
from typing import Any, cast

from dsh_trio import AgentOptions, Budget, Subagent
from dsh_trio._cli._options import FLAGS_ROUTE, Route
from dsh_trio.sansio import Options

NAMES = (
    *("provider", "model", "reasoning_effort", "max_tokens", "system_prompt"),
    *("permission_mode", "builtin_tools", "budget", "subagents"),
)


def checked_options(fields: dict[str, Any]) -> dict[str, Any]:
    """Those among a task's `fields` that are set. Raises TypeError or ValueError."""
    given = {name: _whole(fields[name]) for name in NAMES if fields.get(name) is not None}
    if given:
        Options().add(**as_keywords(given))
    return given


def as_keywords(given: dict[str, Any], limit: Budget | None = None) -> AgentOptions:
    """For the library. A task's own budget can only tighten `limit`."""
    options = given | {"budget": limit}
    if not isinstance(given.get("builtin_tools"), list | None):
        raise TypeError('builtin_tools must be a list, such as ["read", "grep"]')
    if (budget := given.get("budget")) is not None:
        own = Budget(**_object("budget", budget, Budget._fields))
        options["budget"] = Options(budget=limit).add(budget=own).budget
    if (subagents := given.get("subagents")) is not None:
        entries = _object("subagents", subagents).items()
        options["subagents"] = {name: _subagent(name, fields) for name, fields in entries}
    return cast(AgentOptions, options)


def routes_of(given: dict[str, Any], outer: Route = FLAGS_ROUTE) -> Iterator[Route]:
    """A task's own route, and then those of its subagents."""
    route = outer._replace(**{name: given[name] for name in Route._fields if given.get(name)})
    yield route
    for subagent in (given.get("subagents") or {}).values():
        yield from routes_of(subagent, route)


def _whole(value: Any) -> Any:
    """Every number here is a count, which pandas writes as 20.0 if some rows have none."""
    if isinstance(value, dict):
        return {name: _whole(each) for name, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _subagent(name: str, value: object) -> Subagent:
    fields = dict(_object(f"the subagent {name!r:.80}", value, ("description", *NAMES)))
    return Subagent(fields.pop("description", ""), **as_keywords(fields))


def _object(what: str, value: object, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"{what} must be an object" + (f" of {', '.join(keys)}" if keys else ""))
    if keys and (unknown := [key for key in value if key not in keys]):
        raise ValueError(f"unknown key {unknown[0][:80]!r} in {what} (expected {', '.join(keys)})")
    return value
