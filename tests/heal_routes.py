"""The four routes to a model, each with one quick retry."""

import json

import trio

from dsh_trio import TurnError
from tests.heal_cases import DIALECTS, MESSAGES

NATIVE = "native"
ROUTES = (NATIVE, *DIALECTS)
ONE_QUICK_RETRY = {
    "mode": "normal",
    "maxRetries": 1,
    "retryableCodes": ["TRANSPORT", "RATE_LIMIT", "SERVER", "EMPTY_RESPONSE"],
    "backoff": {"initialDelayMs": 1, "maxDelayMs": 1},
}


def dialect_of(route):
    return MESSAGES if route == NATIVE else route


def provider_of(route):
    return "deepseek-official" if route == NATIVE else "gw"


def route_options(gateway, options, tmp_path, route, **config):
    """`config` goes to the route's adapter."""
    config["retryPolicy"] = ONE_QUICK_RETRY
    row, selection = {"id": "llm-deepseek", "config": config}, {}
    if route != NATIVE:
        provider = gateway.provider(route)
        config.update(api=route, baseURL=provider.base_url, apiKeyEnv=provider.api_key_env)
        config.update(models=[{"id": "scripted"}])
        row = {"id": "llm-pi-ai", "config": {"providers": {"gw": config}}}
        selection = {"provider": "gw", "model": "scripted"}
    patch = tmp_path / f"{route}.json"
    patch.write_text(json.dumps([row]))
    return {**options, **selection, "patches": [patch], "home": tmp_path / route}


async def run_all(harness, prompts, suffix="", tools=lambda prompt: ()):
    """Each prompt's result or TurnError, from concurrent sessions that are named after them."""
    outcomes = {}

    async def run(prompt):
        try:
            session = harness.session(prompt + suffix, tools=tools(prompt))
            outcomes[prompt] = await session.run(prompt)
        except TurnError as error:
            outcomes[prompt] = error

    async with trio.open_nursery() as nursery:
        for prompt in prompts:
            nursery.start_soon(run, prompt)
    return outcomes
