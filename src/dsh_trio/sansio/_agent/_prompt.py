"""Checks on input that would poison a session, or fail slowly, if it were sent."""

import base64
import binascii
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._wire import MAX_FRAME_BYTES

Block = Mapping[str, Any]
Prompt = str | Sequence[str | Block]

_KEYS = {"text": {"type", "text"}, "image": {"type", "data", "mimeType"}}
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
# The id becomes a file name, in which any other character takes five.
_PLAIN_IN_FILE_NAMES = re.compile(r"[A-Za-z0-9._-]")
_MAX_STORED_ID = 200
# The runtime sends a prompt back inside an event, which must fit a frame too.
_MAX_PROMPT_CHARACTERS = MAX_FRAME_BYTES - 4096


def check_session_id(session_id: str) -> str:
    if not isinstance(session_id, str):
        raise TypeError(f"a session id is a string, not {type(session_id).__name__}")
    if not session_id.strip():
        raise ValueError("the session id is empty")
    if not (session_id.isascii() and session_id.isprintable()) or session_id != session_id.strip():
        raise ValueError(
            f"session id {session_id[:80]!r} travels in an HTTP header, so it must be printable "
            "ASCII with no space at either end"
        )
    if len(session_id) + 4 * len(_PLAIN_IN_FILE_NAMES.sub("", session_id)) > _MAX_STORED_ID:
        raise ValueError(
            f"the session id is too long for a file name: the limit is {_MAX_STORED_ID} characters,"
            " and any other than a letter, a digit, '.', '_' or '-' counts as five"
        )
    return session_id


def image_block(data: bytes) -> dict[str, str]:
    """A prompt block for the bytes of a PNG, JPEG, GIF or WebP image."""
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": _mime_type(data)}


def content_blocks(prompt: Prompt) -> list[dict[str, str]]:
    """The prompt as the runtime's blocks, or ValueError or TypeError with the cause."""
    if isinstance(prompt, str):
        prompt = [prompt]
    if not isinstance(prompt, list | tuple):
        raise TypeError(f"a prompt is a string or a list of blocks, not {type(prompt).__name__}")
    blocks = [_checked(block, f"prompt block {index}") for index, block in enumerate(prompt)]
    # Some gateways refuse an empty text block, and would do so on every later turn as well.
    blocks = [block for block in blocks if block.get("text") != ""]
    if all(block.get("text", "image").isspace() for block in blocks):
        raise ValueError("the prompt is empty")
    if sum(len(value) for block in blocks for value in block.values()) > _MAX_PROMPT_CHARACTERS:
        raise ValueError(f"the prompt is larger than the limit of {MAX_FRAME_BYTES >> 20} MiB")
    return blocks


def _checked(block: str | Block, where: str) -> dict[str, str]:
    if isinstance(block, str):
        block = {"type": "text", "text": block}
    if not isinstance(block, Mapping):
        raise TypeError(f"{where} must be a string or a mapping, not {type(block).__name__}")
    kind = block.get("type")
    if not isinstance(kind, str) or kind not in _KEYS:
        raise ValueError(f"{where} has the unknown type {kind!r}; use 'text' or 'image'")
    if block.keys() != _KEYS[kind]:
        hint = "; dsh_trio.image() makes one" if kind == "image" else ""
        raise ValueError(f"{where} needs the keys {sorted(_KEYS[kind])}, not {list(block)}{hint}")
    for key, value in block.items():
        if not isinstance(value, str):
            raise TypeError(f"{where}: {key!r} must be a string, not {type(value).__name__}")
    if kind == "image":
        _check_image(block["data"], block["mimeType"], where)
    elif not block["text"].isascii():
        try:
            block["text"].encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{where} has a lone surrogate at index {error.start}") from None
    return dict(block)


def _check_image(encoded: str, declared: str, where: str) -> None:
    try:
        actual = _mime_type(base64.b64decode(encoded, validate=True))
    except binascii.Error as error:
        raise ValueError(f"{where}: 'data' is not base64: {error}") from None
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    if actual != declared:
        raise ValueError(f"{where} has the mimeType {declared!r}, but its data is {actual}")


def _mime_type(data: bytes) -> str:
    for mime_type, signature in _SIGNATURES.items():
        if signature.match(data):
            return mime_type
    raise ValueError("the data is not a PNG, JPEG, GIF or WebP image")
