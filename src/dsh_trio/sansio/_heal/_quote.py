"""A gateway's own words, fit to go in an error message."""

import json
import re

from ._sse import BOM, UNREADABLE, load_json

_MAX_QUOTE = 500
_MAX_READ = 64 << 10
_MARKUP = r"(?is)<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>"
_CONTROLS = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"


def words_of(body: bytes) -> str:
    """The message in a JSON error, the text of a page, or else the body itself."""
    text = body[:_MAX_READ].removeprefix(BOM).decode(errors="replace").strip()
    if text.startswith("<"):
        import html

        return html.unescape(re.sub(_MARKUP, " ", text))
    try:
        value = load_json(text)
    except UNREADABLE:
        return text
    match value:
        case (
            str(words)
            | {"error": {"message": str(words)} | str(words)}
            | {"message": str(words)}
            | {"detail": str(words)}
        ) if words.strip():
            return words
    return json.dumps(value, ensure_ascii=False)  # A key with escapes in it would not be redacted.


def quote(words: str) -> str:
    """One short line. It is cut between words, so that a key in it can still be redacted."""
    from textwrap import shorten

    line = re.sub(_CONTROLS, " ", words[:_MAX_READ])
    short = shorten(line, _MAX_QUOTE, placeholder=" ...", break_on_hyphens=False)
    return f'"{line[:_MAX_QUOTE] + "..." if short == "..." else short}"'
