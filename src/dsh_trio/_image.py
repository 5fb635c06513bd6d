"""Images in prompts."""

import os
from pathlib import Path

from .sansio import image_block


def image(source: str | os.PathLike[str] | bytes) -> dict[str, str]:
    """A prompt block for a PNG, JPEG, GIF or WebP image, given as a path or as its bytes."""
    if isinstance(source, bytes):
        return image_block(source)
    try:
        return image_block(Path(source).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"cannot use {os.fspath(source)} as an image: {reason}") from None
