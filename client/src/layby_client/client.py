"""The API client, blocking and async."""

import asyncio
import ssl
from typing import Any, Self

import httpx

from layby_client import address
from layby_client.modes import Awaiting, Blocking
from layby_client.routes import Routes

# httpx's pool does work in proportion to requests times connections, so more at once is slower.
CONCURRENT_REQUESTS = 8


class _Client(Routes):
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        patience: float | None = None,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`url` and `token` default to LAYBY_URL and LAYBY_TOKEN, then to those of a local `layby serve`.

        `timeout` bounds one request. `patience` is how many seconds parks and holds keep trying while
        Layby is away: by default for ever.
        """
        self.url, token = address.find(url, token)
        self._patience = patience
        self._open(
            base_url=self.url,
            headers={"authorization": f"Bearer {token}"},
            timeout=timeout,
            verify=verify,
            limits=httpx.Limits(keepalive_expiry=2),  # Drop an idle connection before the server does.
        )

    def _open(self, **options: Any) -> None:
        raise NotImplementedError


class Layby(_Client, Blocking):
    """Layby's API. Threads may share one."""

    def _open(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    async def _exchange(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self._http.request(method, path, **request)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncLayby(_Client, Awaiting):
    """Layby's API for asyncio: the methods of `Layby`, to `await` or to loop over with `async for`."""

    def _open(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)
        self._slots = asyncio.Semaphore(CONCURRENT_REQUESTS)
        self._in_flight: set[asyncio.Task[httpx.Response]] = set()

    async def _exchange(self, method: str, path: str, **request: Any) -> httpx.Response:
        # httpx can lose a connection for good when cancelled, so a request that has begun runs to its end.
        await self._slots.acquire()
        task = asyncio.create_task(self._http.request(method, path, **request))
        self._in_flight.add(task)
        task.add_done_callback(self._finished)
        await asyncio.wait([task])
        return task.result()

    def _finished(self, task: asyncio.Task[httpx.Response]) -> None:
        self._in_flight.discard(task)
        self._slots.release()
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case its caller has gone.

    async def close(self) -> None:
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
