"""The code and the words for a failed model request, and whether another try can succeed."""

import re
from typing import NamedTuple

from msgspec import Struct

from .._quote import excerpt, words_of
from ._overflow import is_overflow, stated_window

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
_MAY_QUOTE_THE_MODEL = ("EMPTY_RESPONSE", "MALFORMED_RESPONSE", "STOPPED_EARLY")
_TRY_HTTPS = "Try https:// in place of http://"
# How nginx, Go, Apache and Tomcat refuse plain HTTP on a TLS port.
_WANTS_TLS = r"HTTP request (was sent )?to (an )?HTTPS|speaking plain HTTP|port requires TLS"


class Cause(Struct):
    """One link in the chain of errors that `fetch` threw."""

    code: str = ""
    message: str = ""


class Failure(Struct, rename="camel"):
    """The runtime's verdict on a request, and what the bridge saw of it."""

    code: str = ""
    message: str = ""
    url: str = ""
    status: int | None = None
    retry_after: str = ""
    body: str = ""
    causes: list[Cause] = []
    answered: bool = False
    """Whether this provider has ever sent a response."""
    unsent: bool = False
    """Whether the bridge held the request back, because it does not fit the window."""
    prompt: int = 0
    fixed: int = 0
    output: int = 0

    @property
    def text(self) -> str:
        """The server's words, without the rest of its body, which may echo the user's prompt."""
        return words_of(self.body).strip() or self.message

    @property
    def stated_window(self) -> int | None:
        # llama.cpp has it in a field. In an echo of the prompt, the quotes would be escaped.
        field = re.search(r'(?<!\\)"n_ctx":\s*\d+', self.body)
        return stated_window(f"{self.text} {field[0] if field else ''}")


class Verdict(NamedTuple):
    code: str
    message: str
    retry_as: str | None = None
    """The code whose retry policy applies, if not that of `code`."""
    wait_ms: int | None = None


class _Kind(NamedTuple):
    pattern: str
    code: str
    what: str
    cure: str


# Matched against Node's error codes and messages. The first row that matches wins.
_CONNECTION_FAILURES = (
    _Kind(
        "ECONNREFUSED",
        "CONNECTION_REFUSED",
        "the connection was refused",
        "Check the port, and that the server is running",
    ),
    _Kind(
        "ENOTFOUND|EAI_",
        "UNKNOWN_HOST",
        "the host is unknown",
        "Check its name, and this machine's DNS or VPN",
    ),
    _Kind(
        "E(NET|HOST)(UNREACH|DOWN)|EADDRNOTAVAIL|CONNECT_TIMEOUT|connect (ETIMEDOUT|EACCES|EPERM)",
        "UNREACHABLE",
        "the host is unreachable",
        "Check the network, the firewall and any proxy",
    ),
    _Kind(
        "CERT_ALTNAME",
        "BAD_CERTIFICATE",
        "its certificate is for another host",
        "Use a name that the certificate has",
    ),
    _Kind(
        "CERT_HAS_EXPIRED|CERT_NOT_YET_VALID",
        "BAD_CERTIFICATE",
        "its certificate is out of date",
        "Renew it, or check this machine's clock",
    ),
    _Kind(
        "CERT_|_CERT\\b|UNABLE_TO_VERIFY|INVALID_CA|INVALID_PURPOSE",
        "BAD_CERTIFICATE",
        "its certificate is not trusted",
        "Set SSL_CERT_FILE to a file with the certificate of the authority that signed it",
    ),
    _Kind(
        "ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)",
        "BAD_ADDRESS",
        "the server does not speak TLS",
        "Try http:// in place of https://",
    ),
    _Kind("TLS_PORT", "BAD_ADDRESS", "the port expects TLS", _TRY_HTTPS),
    _Kind(
        "ERR_SSL_.*(HANDSHAKE_FAILURE|PROTOCOL|UNRECOGNIZED_NAME|CERTIFICATE_REQUIRED)",
        "BAD_ADDRESS",
        "the server refused the TLS handshake",
        "Check the host's name, and whether it wants a client certificate",
    ),
    _Kind(
        "HPE_|does not match the HTTP",
        "BAD_ADDRESS",
        "the server does not speak HTTP",
        "Check the port and the scheme",
    ),
    _Kind(
        "unexpected redirect|redirect count exceeded",
        "BAD_ADDRESS",
        "the server redirects the request",
        "Use the address that it redirects to",
    ),
    _Kind(
        "bad port",
        "BAD_ADDRESS",
        "the runtime's HTTP client blocks this port",
        "Serve the model on another",
    ),
)

_CURES = {
    "AUTH": "Check the key",
    "NOT_FOUND": "Check the address, the provider's api and the model's name",
    OVERFLOW: "Send less, or declare the model's real window with Model(context_window=)",
}
_BY_STATUS = {
    401: "AUTH",
    402: "QUOTA",
    403: "AUTH",
    404: "NOT_FOUND",
    405: "NOT_FOUND",
    407: "AUTH",
    408: "TIMEOUT",
    413: OVERFLOW,
    429: "RATE_LIMIT",
}
# What Anthropic, LiteLLM, Gemini and DeepSeek say with a status that does not tell.
_BY_WORDS = {
    "QUOTA": r"credit balance is too low|budget has been exceeded",
    "AUTH": r"api key not valid",
    "NOT_FOUND": r"invalid model name|model[ _]not[ _](found|exist)",
}
# Gemini calls its limit for each minute a quota.
_SHORT_WAIT = r"retry in [\d.]+ ?m?s\b|per[ _-]?minute"


def diagnose(failure: Failure) -> Verdict:
    if failure.causes:
        return _connection_failure(failure)
    if failure.status is not None and failure.status >= 300:
        return _http_failure(failure, failure.status)
    # Any other failure came with the reply, and its message has been chosen with more knowledge.
    overflowed = failure.code not in _MAY_QUOTE_THE_MODEL and is_overflow(failure.message)
    code = OVERFLOW if overflowed else failure.code
    return Verdict(code, failure.message + (f" (at {failure.url})" if failure.url else ""))


def _connection_failure(failure: Failure) -> Verdict:
    chain = " ".join(f"{cause.code} {cause.message}" for cause in failure.causes)
    last = failure.causes[-1]
    for kind in _CONNECTION_FAILURES:
        if re.search(kind.pattern, chain):
            # These name the address that was tried, which may be a proxy's.
            names_more = last.message.startswith(("connect ", "getaddrinfo "))
            detail = last.message if names_more else last.code or last.message
            message = f"cannot reach {failure.url}: {kind.what} ({detail}). {kind.cure}"
            # A server that has answered before is probably restarting.
            return Verdict(kind.code, message, "TRANSPORT" if failure.answered else None)
    if failure.code == "TIMEOUT":
        return Verdict("TIMEOUT", f"{failure.url} did not answer in time: {failure.message}")
    return Verdict(failure.code, f"the request to {failure.url} failed: {excerpt(last.message)}")


def _http_failure(failure: Failure, status: int) -> Verdict:
    code = _http_code(failure, status)
    message = f"{failure.url} answered HTTP {status}"
    if words := excerpt(words_of(failure.body)):
        message += f": {words}"
    if cure := _TRY_HTTPS if _wants_tls(failure) else _CURES.get(code):
        message = f"{message.rstrip('.')}. {cure}"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", failure.retry_after):
        return Verdict(code, message)
    seconds = int(failure.retry_after)
    return Verdict(code, f"{message} (it asks for a wait of {seconds} s)", wait_ms=1000 * seconds)


def _http_code(failure: Failure, status: int) -> str:
    """The status comes first: the runtime would take "401 tokens" in the text for one."""
    if status < 400 or _wants_tls(failure):
        return "BAD_ADDRESS"
    for code, words in _BY_WORDS.items():
        if (status < 500 or code == "QUOTA") and re.search(words, failure.text, re.IGNORECASE):
            return code
    if status == 429 and re.search(_SHORT_WAIT, failure.text, re.IGNORECASE):
        return "RATE_LIMIT"
    if "QUOTA" in failure.code or failure.code == "IMAGE_OFFLOAD_REQUIRED":
        return failure.code
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if failure.code == OVERFLOW or is_overflow(failure.text):
        return OVERFLOW
    if status >= 500:
        return "SERVER"
    return "RATE_LIMIT" if re.search("rate.?limit", failure.text, re.I) else "INVALID_REQUEST"


def _wants_tls(failure: Failure) -> bool:
    """Under an https:// address, such words are about a proxy's own upstream."""
    is_plain = failure.url.startswith("http://") and failure.status == 400
    return is_plain and bool(re.search(_WANTS_TLS, failure.text))
