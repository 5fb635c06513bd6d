"""Chat content that comes as a list of parts, as from Mistral's reasoning models."""

from typing import Any


def split_parts(parts: list[Any]) -> tuple[str, str] | None:
    """The text and the reasoning, or None if a part is neither."""
    text: list[str | None] = []
    reasoning: list[str | None] = []
    for part in parts:
        match part:
            case {"type": "thinking", "thinking": list(inner)}:
                reasoning += map(_text_of, inner)
            case {"type": "thinking", "thinking": inner}:
                reasoning.append(_text_of(inner))
            case _:
                text.append(_text_of(part))
    if None in text or None in reasoning:
        return None
    return "".join(filter(None, text)), "".join(filter(None, reasoning))


def _text_of(part: object) -> str | None:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    return None
