"""Which values are secrets, and removing them from text."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, quote, urlsplit

from ._options import KEY_VARIABLE, LaunchOptions

_SECRET_WORDS = ("KEY", "PASSWORD", "SECRET", "TOKEN")
_SCHEMES = ("BEARER", "BASIC", "TOKEN", "KEY", "APIKEY", "API-KEY")
# A value that only might be a secret must be this long, or "1" and "true" would vanish from logs.
_SHORTEST_GUESS = 8
# A header's value is a secret unless it is as short as "1" or "on".
_LONGEST_FLAG = 2


def hidden_from_agent(variable: str) -> bool:
    """Whether the runtime keeps this variable from the commands that it runs."""
    return variable.upper().startswith("DSH_") or named_secret(variable)


def secrets_of(options: LaunchOptions, env: Mapping[str, str]) -> set[str]:
    providers = (options.get("providers") or {}).values()
    keys = filter(None, [KEY_VARIABLE, *(provider.api_key_env for provider in providers)])
    known = {env.get(name, "").strip() for name in keys}
    for provider in providers:
        known |= {each for each in _header_secrets(provider.headers) if len(each) > _LONGEST_FLAG}
    guessed = {value.strip() for value in _possible_secrets(options, env)}
    return (known - {""}) | set(filter(_might_be_secret, guessed))


def _might_be_secret(value: str) -> bool:
    """The path in SSH_KEY_DIR is none, and an agent must be able to read it in an error."""
    return len(value) >= _SHORTEST_GUESS and not (os.path.isabs(value) and os.path.exists(value))


def spellings_of(secrets: Iterable[str]) -> list[str]:
    """As they are, in JSON and in a URL. The longest come first, as one may hold another."""
    forms = {form for each in secrets for form in _as_servers_write(each)}
    for _ in range(2):  # An upstream's JSON may be quoted in a gateway's, and that in an event.
        forms |= {json.dumps(form)[1:-1] for form in forms}
    return sorted(forms, key=len, reverse=True)


def redact(text: str, spellings: Iterable[str]) -> str:
    # A key as short as "k" is a placeholder, and is replaced only where it stands alone.
    patterns = [
        re.escape(form)
        if len(form) >= _SHORTEST_GUESS
        else rf"(?<![\w-]){re.escape(form)}(?![\w-])"
        for form in spellings
        if text.rfind(form) >= 0  # On a long text of JSON, this is twice as fast as `in`.
    ]
    return re.sub("|".join(patterns), "[redacted]", text) if patterns else text


def _as_servers_write(secret: str) -> Iterator[str]:
    """Libraries differ over which of the signs in a base64 key they escape, and how."""
    yield secret
    if secret.isascii() and secret.replace("-", "").replace("_", "").isalnum():
        return
    for safe in ("", "/"):
        yield (quoted := quote(secret, safe, errors="replace"))
        yield re.sub("%..", lambda escape: escape[0].lower(), quoted)
    yield secret.replace("/", r"\/")  # PHP
    yield secret.replace("+", r"\u002B")  # .NET
    yield secret.replace("=", r"\u003d")  # Gson


def named_secret(name: str) -> bool:
    return any(word in name.upper() for word in _SECRET_WORDS)


def _header_secrets(headers: Mapping[str, str] | None) -> Iterator[str]:
    for name, value in (headers or {}).items():
        yield value.strip()
        scheme, _, token = value.strip().rpartition(" ")
        if "AUTH" in name.upper() or named_secret(name) or scheme.strip().upper() in _SCHEMES:
            yield token
        # Such as one cookie of several. A plain word would vanish from every error.
        for word in re.split(r"[\s;,]+", value):
            parts = (word, word.partition("=")[2])
            yield from (each for each in parts if _might_be_secret(each) and not each.isalpha())


def _possible_secrets(options: LaunchOptions, env: Mapping[str, str]) -> Iterator[str]:
    yield from (value for name, value in env.items() if named_secret(name))
    for server in (options.get("mcp_servers") or {}).values():
        yield from (server.env or {}).values()
        yield from _header_secrets(server.headers)
        yield from (value for _, value in parse_qsl(urlsplit(server.url or "").query))
