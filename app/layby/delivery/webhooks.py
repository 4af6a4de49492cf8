"""Signed POSTs, by the Standard Webhooks scheme."""

import socket
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import lru_cache
from typing import Any

import aiohttp
from standardwebhooks.webhooks import Webhook
from yarl import URL

from layby.delivery.addresses import check_resolved

# Shorter than common servers keep an idle connection, so that none is closed under a request.
KEEP_ALIVE_SECONDS = 1.5

_signer = lru_cache(maxsize=4096)(Webhook)
_parsed = lru_cache(maxsize=4096)(URL)


class Webhooks:
    def __init__(
        self, allow_link_local: bool = False, resolver: aiohttp.abc.AbstractResolver | None = None
    ) -> None:
        def guarded_socket(info: Any) -> socket.socket:
            family, kind, protocol, _, address = info
            check_resolved(address[0], allow_link_local)
            return socket.socket(family, kind, protocol)

        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                keepalive_timeout=KEEP_ALIVE_SECONDS,
                socket_factory=guarded_socket,
                resolver=resolver,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # the caller's one deadline covers everything
        )

    def post(
        self,
        url: str,
        body: bytes,
        id: str,
        now: datetime,
        secrets: Sequence[str],
        traceparent: str | None = None,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": "layby",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(_signer(secret).sign(id, now, body) for secret in secrets),
        }
        if traceparent:
            headers["traceparent"] = traceparent
        return self._session.post(_parsed(url), data=body, headers=headers, allow_redirects=False)

    async def close(self) -> None:
        await self._session.close()
