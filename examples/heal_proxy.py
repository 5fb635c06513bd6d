"""A loopback proxy that heals model streams for any client. It uses only the `Healer`.

Usage: python examples/heal_proxy.py UPSTREAM_URL [PORT]
"""

import contextlib
import http.client
import queue
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal
from urllib.parse import urlsplit

from dsh_trio.sansio import STALL_GRACE, Healer

Inbox = queue.Queue[bytes | Literal["eof", "reset"]]
OWN_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


def healed(inbox: Inbox) -> Iterator[bytes]:
    """The body, repaired if need be. The healer has no clock, so the time is kept here."""
    healer = Healer(salt=uuid.uuid4().hex)
    mark, deadline = None, 0.0
    item: bytes | Literal["eof", "reset", "stall"]
    while True:
        try:
            item = inbox.get(timeout=None if mark is None else max(deadline - time.monotonic(), 0))
        except queue.Empty:
            item = "stall"
        if not isinstance(item, bytes):
            break
        yield healer.feed(item)
        if healer.stall_mark != mark:
            mark, deadline = healer.stall_mark, time.monotonic() + STALL_GRACE

    ending = healer.end(item)
    yield ending.tail
    if ending.healed:
        return
    if item == "stall":
        yield from unchanged(inbox)
    elif item == "reset":
        raise ConnectionResetError


def unchanged(inbox: Inbox) -> Iterator[bytes]:
    while isinstance(item := inbox.get(), bytes):
        yield item
    if item == "reset":
        raise ConnectionResetError


def read_body(response: http.client.HTTPResponse, inbox: Inbox) -> None:
    with response:
        try:
            while data := response.read1():
                inbox.put(data)
            inbox.put("reset" if response.length else "eof")
        except OSError, http.client.HTTPException:
            inbox.put("reset")


def make_proxy(upstream: str, port: int = 0) -> ThreadingHTTPServer:
    url = urlsplit(upstream)
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {k: v for k, v in self.headers.items() if k.lower() not in OWN_HEADERS}
            self.close_connection = True
            connection = connect(url.netloc)
            try:
                connection.request("POST", url.path.rstrip("/") + self.path, body, headers)
                upstream_socket = connection.sock
                response = connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                self.send_error(502, explain=f"The upstream did not answer: {error}")
                return
            inbox: Inbox = queue.Queue()
            reader = threading.Thread(target=read_body, args=(response, inbox), daemon=True)
            reader.start()
            with contextlib.suppress(OSError):  # Without its last chunk, the reply shows as broken.
                self.relay(response, healed(inbox) if response.status == 200 else unchanged(inbox))
            with contextlib.suppress(OSError):
                upstream_socket.shutdown(socket.SHUT_RDWR)
            reader.join()
            connection.close()

        def relay(self, response: http.client.HTTPResponse, body: Iterator[bytes]) -> None:
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in OWN_HEADERS:
                    self.send_header(name, value)
            self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
            for data in filter(None, body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with make_proxy(sys.argv[1], *map(int, sys.argv[2:])) as proxy:
        print(f"http://127.0.0.1:{proxy.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            proxy.serve_forever()
