"""A real HTTP endpoint that records Layby's callbacks and answers as a test tells it to."""

import json
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import eventually

HANDLED = {"outcome": "handled"}
RESET = object()  # an answer: reset the connection


def failed(reason="still broken", **fields):
    return {"outcome": "failed", "reason": reason, **fields}


@dataclass
class Reply:
    """Any HTTP answer. A body that is an iterable of bytes is streamed."""

    status: int = 200
    body: bytes | dict | Iterable[bytes] = b""
    headers: dict = field(default_factory=dict)


class Gate:
    """An answer that waits for `open()`; one never opened is a hang."""

    def __init__(self, answer=HANDLED):
        self.answer = answer
        self.opened = threading.Event()

    def open(self, answer=None):
        self.answer = answer or self.answer
        self.opened.set()


@dataclass
class Call:
    path: str
    headers: dict  # names in lower case
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def data(self):
        return self.json["data"]


class Subscriber:
    """An answer is a dict (200, as JSON), a Reply, a Gate, RESET, or a function of the Call that gives one.

    Those given to `script` are used once each, in order. After them comes `answer`.
    """

    def __init__(self, answer=HANDLED, tls=None):
        self.answer = answer
        self.calls = []
        self._script = deque()
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.subscriber = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/retry"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers):
        self._script.extend(answers)

    def wait_for_calls(self, count=1, timeout=15):
        """All the calls so far, once there are at least that many."""
        __tracebackhide__ = True
        eventually(lambda: len(self.calls) >= count, timeout, interval=0.005)
        return list(self.calls)

    def _answer_to(self, call):
        if self._closed.is_set():  # a connection that was kept alive
            return RESET
        try:
            answer = self._script.popleft()
        except IndexError:
            answer = self.answer
        self.calls.append(call)
        if callable(answer):
            answer = answer(call)
        if isinstance(answer, Gate):
            while not answer.opened.wait(0.2):
                if self._closed.is_set():
                    return RESET
            answer = answer.answer
        return Reply(body=answer) if isinstance(answer, dict) else answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Layby hangs up on a hedge that lost, and on an answer too long
            super().handle()

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.subscriber._answer_to(Call(self.path, headers, body))
        if reply is RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        else:
            self._send(reply)

    do_GET = do_POST

    def _send(self, reply):
        body, headers = reply.body, {}
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"content-type": "application/json"}
        if isinstance(body, bytes):
            body, headers = [body], {**headers, "content-length": len(body)}
        else:
            headers["connection"] = "close"
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in body:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass
