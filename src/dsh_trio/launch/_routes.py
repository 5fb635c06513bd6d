"""Where model requests go, and with which key."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from . import _rows
from ._options import (
    DEFAULT_PROVIDER,
    KEY_VARIABLE,
    REASONING_LEVELS,
    LaunchOptions,
    Model,
    Provider,
    models_of,
)
from ._rows import Row
from ._secrets import hidden_from_agent

# The runtime's adapters insist on a key. Our plugin takes this one out of each request.
_NO_KEY = "dsh-trio-no-key"
_NO_KEY_VARIABLE = "DSH_TRIO_NO_KEY"
_DEEPSEEKS_HOST = "api.deepseek.com"
_ENDPOINT = re.compile(r"(/chat/completions|/responses|(?<=/v1)/messages)$")


def providers_row(providers: Mapping[str, Provider], env: dict[str, str]) -> Row:
    """The row of the third-party routes. Their secrets go into `env`."""
    routes = {}
    for index, (name, provider) in enumerate(providers.items()):
        route: Row = {
            "api": provider.api,
            "baseURL": addresses(provider)[0],
            "apiKeyEnv": _key_variable(provider, env),
            "models": [_model_config(model) for model in models_of(provider)],
        }
        for field, value in ("headers", provider.headers), ("compat", _compat(provider)):
            if value:
                variable, label = (
                    f"DSH_TRIO_{field.upper()}_{index}",
                    f"providers[{name!r}].{field}",
                )
                route[field] = _rows.through_environment(dict(value), variable, env, label)
        routes[name] = route
    plugin = "@deepseek-ai/dsh-llm-pi-ai"
    return {
        "id": _rows.PROVIDERS_ROW,
        "name": plugin,
        "disabled": False,
        "config": {"providers": routes},
    }


def route_settings(
    options: LaunchOptions, env: dict[str, str], base_url: str | None, *, bridge: bool
) -> Row:
    """What our plugin holds the routes to. `base_url` is the one asked for the native route."""
    providers = (options.get("providers") or {}).values()
    env[_NO_KEY_VARIABLE] = _NO_KEY
    native = {"baseURL": base_url} if base_url else {}
    keys = [_key_variable(provider, env) for provider in providers]
    if env.get(KEY_VARIABLE, "").strip():
        native["apiKeyEnv"] = KEY_VARIABLE
    elif base_url and not is_deepseeks(base_url):
        native["apiKeyEnv"] = _NO_KEY_VARIABLE  # A key saved in the home was not meant for it.
    keys += filter(None, [native.get("apiKeyEnv")])
    alternatives = [pair for pair in map(addresses, providers) if len(pair) > 1]
    if base_url and not base_url.rstrip("/").endswith("/v1"):  # Older runtimes add nothing.
        alternatives.append([base_url, f"{base_url.rstrip('/')}/v1"])
    return {
        "nativeProvider": DEFAULT_PROVIDER,
        "native": native,
        "keys": keys,
        "noKey": _NO_KEY,
        "alternatives": alternatives,
        "nativeHost": _DEEPSEEKS_HOST,
        "named": list(options.get("providers") or ()),
        # The bridge times a stall by payloads, and the adapters' cruder timers must not get ahead.
        "idleMs": _rows.LONGEST_TIMER_MS if bridge else _rows.stall_timeout_ms(options),
        "idleWasAsked": bool(options.get("stall_timeout")),
    }


def addresses(provider: Provider) -> list[str]:
    """The provider's address as its dialect's client wants it, then one to try if that is wrong."""
    parts = urlsplit(provider.base_url.strip())
    path = _ENDPOINT.sub("", parts.path.rstrip("/"))
    if provider.api == "anthropic-messages":  # This client adds the version itself.
        paths = [path.removesuffix("/v1")]
    elif re.search(r"/v\d", path):
        paths = [path]
    else:
        paths = [path, f"{path}/v1"]
    return [parts._replace(path=each).geturl() for each in paths]


def is_deepseeks(url: str) -> bool:
    """Whether the address is on the host of DeepSeek's own API."""
    try:
        return urlsplit(url.strip()).hostname == _DEEPSEEKS_HOST
    except ValueError:
        return False


def _key_variable(provider: Provider, env: dict[str, str]) -> str:
    """Rename a key's variable if its name would let it through to the agent's commands."""
    variable = provider.api_key_env
    if variable is None:
        return _NO_KEY_VARIABLE
    alias = f"DSH_TRIO_KEY_{variable}"
    if variable in env and not hidden_from_agent(variable):
        env[alias] = env.pop(variable)
    return alias if alias in env else variable


def _compat(provider: Provider) -> Row:
    compat = dict(provider.compat or {})
    reasons = any(model.reasoning for model in models_of(provider))
    if reasons and provider.api == "openai-completions":
        # The system prompt would otherwise change to a role that few servers know.
        compat.setdefault("supportsDeveloperRole", False)
    return compat


def _model_config(model: Model) -> Row:
    config = {
        "id": model.id,
        "contextWindow": model.context_window,
        "maxTokens": model.max_tokens,
        "input": ["text", "image"] if model.images else ["text"],
        "reasoningEfforts": _reasoning_efforts(model),
    }
    return {key: value for key, value in config.items() if value}


def _reasoning_efforts(model: Model) -> dict[str, str]:
    if isinstance(model.reasoning, Mapping):
        return dict(model.reasoning)
    # A model that has "off" is told to be so whenever no effort is named, so True leaves it out.
    levels = REASONING_LEVELS[1:] if model.reasoning is True else model.reasoning or ()
    return {level: "none" if level == "off" else level for level in levels}
