"""Whether a runtime can do what a run asks, and on which route and in which mode it then runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..._errors import ArgumentError, UnsupportedError
from .._events import payloads
from ._link import Link
from ._options import Options

# Only the bridge can ask what a model takes. Without it, this is the one known to see images.
_STOCK_VISION_ROUTE = ("deepseek-official", "deepseek-flash")
_PROMISE_BEHIND = {"provider": "route", "model": "route"}


class Stored(payloads.Payload):
    """What a session last ran with."""

    provider: str | None = None
    model: str | None = None
    mode: str | None = None


def check_options(link: Link, options: Options, asked: Iterable[str]) -> None:
    """`asked` names those of `options` that the launch itself has not seen to."""
    hello = link.hello
    for name in asked:
        link.need_bridge("a session's own cwd=" if name == "cwd" else f"{name}=")
        if _PROMISE_BEHIND.get(name, name) in hello.missing:
            raise UnsupportedError(f"this runtime lacks what {name}= needs, so it would be ignored")
    if options.approve and "approvals" not in hello.features:
        raise UnsupportedError(
            "approve= would never be asked, as this runtime has no sandbox to escalate from; "
            "before_tool= decides on every call"
        )
    if taken := options.tools.keys() & hello.tools:
        raise ArgumentError(f'the agent already has a tool named "{min(taken)}"')


def resolve(link: Link, options: Options, stored: Stored, session_id: str) -> Options:
    """`options` with the route and the permission mode filled in."""
    default = link.launch.initialize
    provider = options.provider or stored.provider or default.get("provider")
    model = options.model or default.get("model")
    if not options.provider and provider != default.get("provider"):
        if provider not in link.hello.providers:
            raise ArgumentError(
                f"session {session_id!r} has run on the provider {provider!r}, which this harness "
                f"lacks; to send its history to another, name that one with provider="
            )
        model = options.model or stored.model
    mode = options.permission_mode or link.launch.expected.get("permissionMode")
    mode = mode or (stored.mode if stored.mode == "read-only" else link.hello.permission_mode)
    return replace(options, provider=provider, model=model, permission_mode=mode)


def check_images(link: Link, options: Options, blocks: Iterable[Mapping[str, str]]) -> None:
    """`options` have been through `resolve`."""
    if all(block["type"] != "image" for block in blocks):
        return
    if link.launch.bridge:
        provider = link.hello.providers.get(options.provider or "")
        models = provider.models if provider else ()
        doubt, takes = "", all(model.images for model in models if model.id == options.model)
    else:
        doubt = ", as far as we can tell without the bridge"
        takes = (options.provider, options.model) == _STOCK_VISION_ROUTE
    if not takes:
        raise UnsupportedError(
            f"model {options.model!r} takes no images on this runtime{doubt}; "
            f"use one that does, such as {_STOCK_VISION_ROUTE[1]!r}"
        )
