"""A gateway that refuses a key often quotes it, and the runtime passes that on in its events.

The one rule: a frame that reports a failure, whatever its type, loses the secrets in all its text.
Other frames are left alone, since a placeholder key such as "local" would garble answers.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from ._decode import NOT_FOUND, Notification

# A quote that is not escaped belongs to the frame's structure, so no text can pass for these.
# The runtime's own notices to the model retell failures in prose.
_FAILURE = re.compile(rb'(?<!\\)"(?:error"|failure"|failed"|isError":true|form":"notice")')
_STRING = re.compile(rb'(?:"(\w+)":(?="))?"((?:[^"\\]++|\\.)*+)"(:?)')
# Garbling these would break the protocol. A request's id is the gateway's own text.
_NAMES = re.compile(rb"type|kind|code|method|role|status|stopReason|target|id|(?!request)\w+Id")


def without_secrets(redact: Callable[[str], str], notification: Notification) -> Notification:
    frame = notification.frame
    if not ((b"rror" in frame or b"ail" in frame) and _FAILURE.search(frame)):
        return notification
    whole = frame.decode(errors="replace")
    if redact(whole) == whole:
        return notification

    def clean(string: re.Match[bytes]) -> bytes:
        key, text, is_key = string.groups()
        if is_key or (key and _NAMES.fullmatch(key)):
            return string[0]
        head = b'"%s":' % key if key else b""
        return b'%s"%s"' % (head, redact(text.decode(errors="replace")).encode())

    return replace(notification, frame=_STRING.sub(clean, frame), raw_data=NOT_FOUND)
