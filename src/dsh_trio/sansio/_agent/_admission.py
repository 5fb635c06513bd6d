"""Whether a runtime can do what a run asks, and on which route and in which mode it then runs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..._errors import ArgumentError, UnsupportedError
from .._events import payloads
from ._link import KnownModel, Link
from ._options import Options

# It is always mounted, and takes models that it does not list.
_NATIVE = "deepseek-official"
# Only the bridge can ask what a model takes. Without it, this is the one known to see images.
_NATIVE_VISION_MODEL = "deepseek-flash"
_ROUTE = ("provider", "model", "reasoning_effort", "max_tokens")


class Stored(payloads.Payload):
    """What a session last ran with."""

    provider: str | None = None
    model: str | None = None
    mode: str | None = None
    output_tool: dict[str, Any] | None = None
    """The tool for `output=`, if its last request listed one."""
    created: bool = False
    """Whether the session was made just now."""


def require(link: Link, feature: str) -> None:
    """`feature` is spelt as the user writes it, such as `budget=` or `fork()`."""
    link.need_bridge(feature)
    name = feature.rstrip("=()").removeprefix("set_")
    if ("route" if name in _ROUTE else name) in link.hello.missing:
        raise UnsupportedError(f"this runtime lacks what {feature} needs")


def check_options(link: Link, options: Options, asked: Iterable[str]) -> None:
    """`asked` names those of `options` that the launch itself has not seen to."""
    hello = link.hello
    if options.approve and link.launch.bridge and "approvals" not in hello.features:
        raise UnsupportedError(
            "approve= would never be asked, as this runtime has no sandbox to escalate from; "
            "before_tool= decides on every call"
        )
    for name in asked:
        require(link, f"{name}=")
    if not link.launch.bridge:
        return
    if options.provider:
        _check_listed("provider", "provider", options.provider, hello.providers)
    for name in sorted(frozenset().union(*options.builtin_tools)):
        _check_listed("builtin_tools", "built-in tool", name, hello.tools)
    offered = hello.tools if options.offered_builtins is None else options.offered_builtins
    if taken := {*options.tools, *options.subagents}.intersection(offered):
        raise ArgumentError(f'the agent already has a tool named "{min(taken)}"')
    for name, specialist in options.subagents.items():
        own = options.for_subagent(name)
        check_options(link, own, specialist.options.named)
        resolve(link, own, Stored(), name)


def resolve(link: Link, options: Options, stored: Stored, session_id: str) -> Options:
    """`options` with the route and the permission mode filled in."""
    default, providers = link.launch.initialize, link.hello.providers
    provider = options.provider or stored.provider or default.get("provider")
    if provider == default.get("provider"):
        model = options.model or default.get("model")
    elif options.provider or (provider in providers and provider != _NATIVE):
        last = stored.model if provider == stored.provider else None
        model = options.model or last or next(iter(_models(link, provider)), None)
    else:
        raise ArgumentError(
            f"session {session_id!r} has run on the provider {provider!r}; to go on there, or to "
            f"send its history to {default.get('provider')!r}, name the provider",
            "provider",
        )
    _check_model(link, provider, model)
    mode = options.permission_mode or link.launch.expected.get("permissionMode")
    mode = mode or (stored.mode if stored.mode == "read-only" else link.hello.permission_mode)
    effort = _effort(link, options, _models(link, provider).get(model or ""))
    return replace(
        options, provider=provider, model=model, reasoning_effort=effort, permission_mode=mode
    )


def check_images(link: Link, options: Options, blocks: Iterable[Mapping[str, str]]) -> None:
    """`options` have been through `resolve`."""
    if all(block["type"] != "image" for block in blocks):
        return
    if link.launch.bridge:
        known = _models(link, options.provider).get(options.model or "")
        doubt, takes = "", known is None or known.images
    else:
        doubt = ", as far as we can tell without the bridge"
        takes = (options.provider, options.model) == (_NATIVE, _NATIVE_VISION_MODEL)
    if not takes:
        raise UnsupportedError(
            f"model {options.model!r} takes no images on this runtime{doubt}; "
            f"use one that does, such as {_NATIVE_VISION_MODEL!r}"
        )


def kept_apart(blocks: list[dict[str, str]], options: Options) -> list[dict[str, str]]:
    """Third-party routes join adjacent texts with nothing between them, as in `a.txtThen`."""
    if options.provider in (None, _NATIVE):
        return blocks
    return blocks[:1] + [
        block | {"text": f"\n\n{block['text']}"}
        if before.get("text", " ")[-1].strip() and block.get("text", " ")[0].strip()
        else block
        for before, block in pairwise(blocks)
    ]


def _models(link: Link, provider: str | None) -> dict[str, KnownModel]:
    known = link.hello.providers.get(provider or "")
    return {model.id: model for model in known.models} if known else {}


def _effort(link: Link, options: Options, model: KnownModel | None) -> str | None:
    """A model that does not reason inherits no effort. The empty one overrides the launch's."""
    inherited = options.outer_effort or link.launch.initialize.get("reasoningEffort")
    effort = options.reasoning_effort or inherited
    if effort and model and model.efforts is not None:
        if model.efforts:
            _check_listed("reasoning_effort", f"effort of {model.id!r}", effort, model.efforts)
        elif options.reasoning_effort:
            raise ArgumentError(
                f"model {model.id!r} takes no reasoning_effort; "
                "if it does reason, declare that with Model(reasoning=)",
                "reasoning_effort",
            )
        else:
            return ""
    return effort


def _check_model(link: Link, provider: str | None, model: str | None) -> None:
    if model and provider != _NATIVE and (listed := _models(link, provider)):
        _check_listed("model", f"model of {provider!r}", model, listed)


def _check_listed(option: str, what: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        choices = ", ".join(sorted(valid))
        raise ArgumentError(f"no {what} is named {name!r}; there are: {choices}", option)
