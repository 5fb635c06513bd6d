"""A threaded HTTP/1.1 server on loopback that can stall, reset and notice a client leaving."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import h11

_READ_SIZE = 256 * 1024
_TCP_TABLE = Path("/proc/net/tcp")
_RESET_GRACE = 0.1


class HttpRequest(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    content: bytes


def check_headers(headers: Mapping[str, str]) -> None:
    """Raise `ValueError` for headers that HTTP cannot carry."""
    try:
        h11.Response(status_code=200, headers=list(headers.items()))
    except (h11.LocalProtocolError, TypeError, UnicodeError) as error:
        raise ValueError(f"cannot send the headers {dict(headers)!r}: {error}") from None


class Peer:
    """One client's connection. Every method raises `OSError` once the client has gone."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._http = h11.Connection(h11.SERVER)
        self._unsent: list[bytes] = []
        self._wants_body = True

    def next_request(self) -> HttpRequest | None:
        """Wait for a whole request. None means that the connection cannot carry another."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        parts: list[bytes] = []
        while True:
            match self._http.next_event():
                case h11.Request() as head:
                    if self._http.they_are_waiting_for_100_continue:
                        self._queue(h11.InformationalResponse(status_code=100, headers=[]))
                        self.flush()
                case h11.Data(data=data):
                    parts.append(data)
                case h11.EndOfMessage():
                    break
                case h11.ConnectionClosed():
                    return None
                case _:
                    self._http.receive_data(self._socket.recv(_READ_SIZE))
        self._wants_body = head.method != b"HEAD"
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        path = head.target.decode().partition("?")[0]
        return HttpRequest(head.method.decode(), path, headers, b"".join(parts))

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Queue the response's head."""
        self._queue(h11.Response(status_code=status, headers=list(headers.items())))

    def write(self, data: bytes) -> None:
        """Queue a piece of the body."""
        if data and self._wants_body:  # an empty chunk would end the body
            self._queue(h11.Data(data=data))

    def flush(self) -> None:
        data = b"".join(self._unsent)
        self._unsent.clear()
        self._socket.sendall(data)

    def finish(self) -> None:
        self._queue(h11.EndOfMessage())
        self.flush()

    def pause(self, seconds: float) -> None:
        """Sleep, but raise as soon as the client leaves. A pause of 0 only checks."""
        deadline = time.monotonic() + seconds
        try:
            while True:
                self._socket.settimeout(max(deadline - time.monotonic(), 0))
                if not (data := self._socket.recv(_READ_SIZE)):
                    raise ConnectionAbortedError("the client closed the connection")
                self._http.receive_data(data)
        except TimeoutError, BlockingIOError:
            self._socket.settimeout(None)

    def reset(self) -> None:
        """Make the coming close a TCP reset, once the client has taken what was sent.

        A reset discards what the kernel has not delivered, and Node's `fetch` also discards what
        it has received but not handed on.
        """
        while self._has_bytes_in_transit():
            self.pause(0.01)
        self.pause(_RESET_GRACE)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _has_bytes_in_transit(self) -> bool:
        """Whether either end has bytes queued. Only Linux tells; elsewhere the grace must do."""
        if not _TCP_TABLE.exists():
            return False
        ports = {
            f"{end[1]:04X}" for end in (self._socket.getsockname(), self._socket.getpeername())
        }
        rows = (line.split() for line in _TCP_TABLE.read_text().splitlines())
        return any(
            {local[-4:], remote[-4:]} == ports and queues != "00000000:00000000"
            for _, local, remote, _, queues, *_ in rows
        )

    def _queue(self, event: h11.Event) -> None:
        self._unsent += self._http.send_with_data_passthrough(event) or ()


class Server:
    """Calls `handle` for each request, on one thread per connection."""

    def __init__(self, handle: Callable[[HttpRequest, Peer], None]) -> None:
        self._handle = handle
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}"
        self.stopping = False
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        self._acceptor = _start_thread(self._accept)

    def stop(self, timeout: float) -> bool:
        """Drop every connection. Returns whether all handlers ended within `timeout`."""
        self.stopping = True
        # Closing the listener would not wake accept() on every platform; a connection does.
        with socket.create_connection(self._address):
            self._acceptor.join()
        self._listener.close()
        with self._lock:
            for sock in self._sockets:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _accept(self) -> None:
        while not self.stopping:
            try:
                sock, _ = self._listener.accept()
            except ConnectionAbortedError:
                continue
            with self._lock:
                self._sockets.add(sock)
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads.append(_start_thread(self._serve, sock))

    def _serve(self, sock: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError, h11.RemoteProtocolError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                peer = Peer(sock)
                while request := peer.next_request():
                    self._handle(request, peer)
        finally:
            with self._lock:
                self._sockets.remove(sock)
                sock.close()


def _start_thread(target: Callable[..., None], *args: object) -> threading.Thread:
    # A daemon, so that a script which blocks for ever cannot keep the interpreter alive.
    thread = threading.Thread(target=target, args=args, name="dsh-trio-gateway", daemon=True)
    thread.start()
    return thread
