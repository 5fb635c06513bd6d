"""A gateway that refuses a key often quotes it, and the runtime passes that on in its events."""

from __future__ import annotations

import re
from collections.abc import Callable

from msgspec.structs import replace

from ._decode import DELTA
from ._notification import Notification

MAY_QUOTE_A_GATEWAY = frozenset({"assistant/attempt", "llm/retry", "turn/end", DELTA})
_MESSAGE = re.compile(rb'(?<="message":")[^"\\]*(?:\\.[^"\\]*)*')


def without_secrets(redact: Callable[[str], str], notification: Notification) -> Notification:
    if notification.type not in MAY_QUOTE_A_GATEWAY or b'"message":"' not in notification.frame:
        return notification
    frame = _MESSAGE.sub(
        lambda match: redact(match[0].decode(errors="replace")).encode(), notification.frame
    )
    return replace(notification, frame=frame)
