"""POSTs over aiohttp's connections: its pool, resolver, TLS and parser, but not its session.

A session builds each request anew, which costs more than all the rest of a retry. Here the lines that never
change are made once for each URL. That uses two undocumented methods of aiohttp's protocol, `read` and
`set_response_params`, so pyproject.toml pins its minor version.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from layby.delivery.addresses import check_resolved

# Shorter than common servers keep an idle connection, so that none is closed under a request.
KEEP_ALIVE_SECONDS = 1.5
ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": "layby",
}
_NO_TIMEOUT = aiohttp.ClientTimeout()  # the caller's one deadline covers everything


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: aiohttp.StreamReader


class Connections:
    def __init__(self, allow_link_local: bool) -> None:
        def guarded_socket(info: Any) -> socket.socket:
            family, kind, protocol, _, address = info
            check_resolved(address[0], allow_link_local)
            return socket.socket(family, kind, protocol)

        self._pool = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, socket_factory=guarded_socket
        )
        self._prepared = lru_cache(maxsize=4096)(_prepare)

    @asynccontextmanager
    async def post(self, url: str, header_lines: str, body: bytes) -> AsyncIterator[Response]:
        """`header_lines` are sent as they are, so they must hold no text of a user's."""
        request, head = self._prepared(url)
        connection = await self._pool.connect(request, [], _NO_TIMEOUT)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or connection.closed:
                raise aiohttp.ServerDisconnectedError
            if protocol.should_close:  # what it has sent must not be taken for the answer to this call
                raise aiohttp.ClientConnectionError("the server spoke before it was asked")
            protocol.set_response_params(read_until_eof=True)
            transport.write(f"{head}{header_lines}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            message, content = await protocol.read()
            while 100 <= message.code < 200 and not protocol.upgraded:  # such as 103 Early Hints
                message, content = await protocol.read()
            yield Response(message.code, message.headers, content)
            if content.at_eof():
                connection.release()
        finally:
            connection.close()  # unless released: what is left of this answer must not reach the next call

    async def close(self) -> None:
        await self._pool.close()


def _prepare(url: str) -> tuple[aiohttp.ClientRequest, str]:
    """aiohttp adds Host, and Authorization if the URL has credentials."""
    request = aiohttp.ClientRequest("POST", URL(url), headers=_HEADERS, loop=asyncio.get_running_loop())
    lines = [f"{name}: {value}\r\n" for name, value in request.headers.items() if name != "Content-Length"]
    return request, f"POST {request.url.raw_path_qs} HTTP/1.1\r\n{''.join(lines)}"
