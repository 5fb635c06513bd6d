"""The scripted model gateway."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self, TypedDict

from ._damage import CONTENT_TYPES
from ._dialects import Frame, encode_json, frames
from ._http import HttpRequest, Peer, Server
from ._request import Dialect, ModelRequest
from ._script import Answer, Close, HttpError, RawStream, Reply, Script, check_choice, expand

if TYPE_CHECKING:
    from dsh_trio.launch import Provider

_DIALECT_BY_PATH: dict[str, Dialect] = {
    "/messages": "anthropic-messages",
    "/chat/completions": "openai-completions",
    "/responses": "openai-responses",
}

# The runtime picks its retry policy by searching the message for words and numbers, such as
# "timeout" and "500", so these quote nothing.
_RAN_OUT = HttpError(400, "The scripted gateway ran out of answers")
_RAISED = HttpError(400, "The gateway's script raised an exception; the gateway raises it on exit")
_NOT_FOUND = HttpError(404, f"The scripted gateway serves POST to {', '.join(_DIALECT_BY_PATH)}")

_BATCH_BYTES = 64 * 1024
_HOLD_CHECK_INTERVAL = 0.02  # a thread cannot wait for a socket and an Event at once
_KEEP_ALIVE_INTERVAL = 0.1
_SCRIPT_EXIT_TIMEOUT = 5

# Shared, so that a session which outlives one gateway never sees a call id twice.
_serials = itertools.count(1)


class GatewayOptions(TypedDict):
    """The `open_harness` options that send the default provider's requests to a gateway."""

    base_url: str
    api_key: str


class Gateway:
    """A model gateway on 127.0.0.1 that answers from a script.

    It serves from threads while its `with` block is open, so it works under Trio, asyncio and
    blocking code. A script that runs out or raises gives HTTP 400, which the runtime does not
    retry. The first exception that a script raised is raised again when the block ends.

    Args:
        script: Answers to give in order, or a function from the request to its answer. The
            function runs on the connection's thread and may block.
        record: Whether to keep the requests.

    Attributes:
        requests: The requests so far, in order of arrival.
    """

    def __init__(self, script: Script = (), *, record: bool = True) -> None:
        self.requests: list[ModelRequest] = []
        self._record = record
        self._lock = threading.Lock()
        self._waiters: set[Callable[[], None]] = set()
        self._failure: BaseException | None = None
        self._server: Server | None = None
        self.script = script

    def __enter__(self) -> Self:
        if self._server is not None and not self._server.stopping:
            raise RuntimeError("the gateway is already open")
        self._server = Server(self._handle)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        stopped = self._opened.stop(_SCRIPT_EXIT_TIMEOUT)
        with self._lock:
            self._wake_waiters()
            failure, self._failure = self._failure, None
        # The script's failure explains the block's own error, but must not swallow a cancellation.
        if failure is not None and (error is None or isinstance(error, Exception)):
            raise failure
        if not stopped and error is None:
            raise RuntimeError(
                f"the script was still blocked {_SCRIPT_EXIT_TIMEOUT} s after the gateway closed"
            )

    @property
    def script(self) -> Script:
        """The script in use. A sequence assigned here starts from its first answer."""
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        if not callable(script):
            if isinstance(script, str) or not isinstance(script, Sequence):
                raise TypeError(
                    f"script must be a list of answers or a function; got {script!r:.80}"
                )
            for answer in script:
                expand(answer)
        with self._lock:
            self._script = script
            self._answers = iter(() if callable(script) else script)

    @property
    def url(self) -> str:
        """`http://127.0.0.1:PORT`."""
        return self._opened.url

    def options(self) -> GatewayOptions:
        """Options for `open_harness(**gateway.options())`."""
        return {"base_url": self.url, "api_key": "scripted-gateway-key"}

    def provider(
        self, api: Dialect = "anthropic-messages", models: Sequence[str] = ("scripted",)
    ) -> Provider:
        """This gateway as a third-party route. Its key is the one in `options()`."""
        from dsh_trio.launch import Provider

        check_choice("api", api, Dialect)
        # Anthropic's client adds the version to the path; OpenAI's expects it in the base.
        base_url = self.url if api == "anthropic-messages" else f"{self.url}/v1"
        return Provider(api=api, base_url=base_url, api_key_env="DEEPSEEK_API_KEY", models=models)

    async def wait_for_request(self, n: int = 1) -> ModelRequest:
        """Wait under Trio until `requests` has an `n`th request, counting from 1, and return it."""
        import trio

        if n < 1:
            raise ValueError(f"requests are counted from 1; got {n!r}")
        if not self._record:
            raise RuntimeError("a gateway with record=False keeps no requests to wait for")
        token = trio.lowlevel.current_trio_token()
        settled = trio.Event()

        def check() -> None:
            if len(self.requests) >= n or self._opened.stopping:
                token.run_sync_soon(settled.set)

        with self._lock:
            check()
            self._waiters.add(check)
        try:
            await settled.wait()
        finally:
            with self._lock:
                self._waiters.remove(check)
        if len(self.requests) < n:
            raise RuntimeError(f"the gateway closed before request {n} arrived")
        return self.requests[n - 1]

    @property
    def _opened(self) -> Server:
        if self._server is None:
            raise RuntimeError("the gateway is not open: use it in a `with` block")
        return self._server

    def _wake_waiters(self) -> None:
        for check in self._waiters:
            check()

    def _handle(self, http: HttpRequest, peer: Peer) -> None:
        dialect = next((d for end, d in _DIALECT_BY_PATH.items() if http.path.endswith(end)), None)
        if dialect is None or http.method != "POST":
            _send_error(peer, _NOT_FOUND)
            return
        request = ModelRequest(dialect, http.headers, http.content)
        respond = self._prepare(request)
        try:
            peer.pause(0)
            respond(peer)
        except OSError:
            if not self._opened.stopping:
                request.disconnected.set()
            raise

    def _prepare(self, request: ModelRequest) -> Callable[[Peer], None]:
        """Record the request and work out its answer; the result only has to send it."""
        with self._lock:
            script = self._script
            listed: Answer = next(self._answers, _RAN_OUT)
            if self._record:
                self.requests.append(request)
                self._wake_waiters()
        try:
            match answer := expand(script(request) if callable(script) else listed):
                case HttpError():
                    return lambda peer: _send_error(peer, answer)
                case RawStream():
                    return lambda peer: _send_raw(peer, request, answer)
                case Reply():
                    rendered = frames(answer, request.dialect, serial=next(_serials))
                    return lambda peer: _send_reply(peer, request, answer, rendered)
        except BaseException as error:  # pytest.fail() raises one that is not an Exception
            with self._lock:
                if self._failure is None:
                    self._failure = error
            return lambda peer: _send_error(peer, _RAISED)


def _send_error(peer: Peer, error: HttpError) -> None:
    body = encode_json({"type": "error", "error": {"type": "scripted", "message": error.message}})
    headers = {name.lower(): value for name, value in error.headers.items()}
    peer.start(error.status, {"content-type": "application/json", **headers})
    peer.write(body)
    peer.finish()


def _send_raw(peer: Peer, request: ModelRequest, stream: RawStream) -> None:
    peer.start(200, {"content-type": stream.content_type})
    for chunk in stream.chunks:
        _send_batch(peer, request, [Frame(chunk, is_delta=True)])
    _close(peer, stream.close)


def _send_reply(peer: Peer, request: ModelRequest, reply: Reply, rendered: list[Frame]) -> None:
    if reply.delay:
        peer.pause(reply.delay)
    peer.start(200, {"content-type": CONTENT_TYPES.get(reply.damage, "text/event-stream")})
    deltas = [index for index, frame in enumerate(rendered) if frame.is_delta]
    hold_after = deltas[0] if deltas else 0
    # Frames with no pause between them share a write.
    batch: list[Frame] = []
    size = 0
    for index, frame in enumerate(rendered or [Frame(b"")]):  # an empty reply can be held too
        batch.append(frame)
        size += len(frame.data)
        hold = reply.hold if index == hold_after else None
        paced = reply.interval and frame.is_delta and index != deltas[-1]
        if hold or paced or size >= _BATCH_BYTES:
            _send_batch(peer, request, batch)
            batch, size = [], 0
        while hold and not hold.is_set():
            peer.pause(_HOLD_CHECK_INTERVAL)
        if paced:
            peer.pause(reply.interval)
    _send_batch(peer, request, batch)
    _close(peer, reply.close)


def _send_batch(peer: Peer, request: ModelRequest, batch: list[Frame]) -> None:
    peer.write(b"".join(frame.data for frame in batch))
    now = time.monotonic()
    request.sent_at += (now for frame in batch if frame.is_delta)
    peer.flush()
    if request.sent_at:
        request.streaming.set()


def _close(peer: Peer, close: Close) -> None:
    if close == "eof":
        # The answer is whole, so a client that has already left did not cut it short.
        with contextlib.suppress(OSError):
            peer.finish()
        return
    peer.flush()
    if close == "reset":
        peer.reset()
    while close == "stall":
        peer.pause(3600)
    while close == "keep-alive":
        peer.pause(_KEEP_ALIVE_INTERVAL)
        peer.write(b": keep-alive\n\n")
        peer.flush()
