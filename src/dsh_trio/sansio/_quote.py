"""A gateway's own words, fit to go in an error message."""

import json
import re

_MAX_QUOTE = 1000
_MAX_READ = 64 << 10
_PAGE_START = r"(?i)<(?:[!?]|(?:html|head|meta|title|style|script|body|center|div|h\d|p|pre)\b)"
_MARKUP = r"(?is)<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>"
_CONTROLS = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
_KEY_CHARACTERS = "".join(map(chr, range(ord("!"), ord("~") + 1))).replace('"', "")


def words_of(body: bytes | str) -> str:
    """The message in a JSON error, the text of a page, or else the body itself."""
    head = body[:_MAX_READ]
    text = head if isinstance(head, str) else head.decode(errors="replace")
    text = text.removeprefix("\ufeff").strip()
    if re.match(_PAGE_START, text):
        import html

        return html.unescape(re.sub(_MARKUP, " ", text))
    try:
        value = json.loads(text)
        # Not the text itself, where a key may have escapes in it, and so would not be redacted.
        return _message_in(value) or json.dumps(value, ensure_ascii=False)
    except ValueError, RecursionError:
        return text


def excerpt(words: str) -> str:
    """One line. It is not cut inside a word, since half of a key would escape redaction."""
    line = " ".join(re.sub(_CONTROLS, " ", words[:_MAX_READ]).split())
    if len(line) <= _MAX_QUOTE:
        return line
    return line[:_MAX_QUOTE].rstrip(_KEY_CHARACTERS) + "..."


def quote(words: str) -> str:
    return f'"{excerpt(words)}"'


def _message_in(value: object) -> str:
    match value:
        case str():
            return value.strip()
        case dict() if "metadata" not in value:  # OpenRouter's has the real cause, so all is kept.
            found = (_message_in(value.get(key)) for key in ("error", "message", "detail"))
            return next(filter(None, found), "")
        case list() if all(isinstance(each, dict) and "msg" in each for each in value):  # FastAPI
            return "; ".join(f"{each['msg']} at {each.get('loc')}" for each in value)
    return ""
