"""One request to Layby: JSON in and out, typed errors, waiting out an outage, and paging."""

import json
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any, TypeVar

import httpx

from layby_client.entries import Failure
from layby_client.errors import Unavailable, error_for
from layby_client.events import Json, Ref
from layby_client.modes import Mode

T = TypeVar("T")
log = logging.getLogger("layby_client")

PAGE = 1_000
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0


class Transport(Mode):
    _patience: float | None

    async def _exchange(self, method: str, path: str, **request: Any) -> httpx.Response:
        raise NotImplementedError

    async def _send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        patient: bool = False,
    ) -> Any:
        """The answer's JSON. A `patient` request is sent again until Layby answers or patience ends."""
        request = {
            "content": None if body is None else encode(body),
            "params": json.loads(encode(given(query or {}))),  # Times and UUIDs are written as in a body.
            "headers": given({"content-type": "application/json", **(headers or {})}),
        }
        started, pause = time.monotonic(), FIRST_PAUSE
        while True:
            try:
                return await self._send_once(method, path, request)
            except Unavailable as error:
                wait = max(error.retry_after, random.uniform(pause / 2, pause))
                waited = time.monotonic() - started
                if not patient or (self._patience is not None and waited + wait > self._patience):
                    raise
                log.warning("Waiting for Layby (%s %s, %.0f s so far): %s", method, path, waited, error)
            await self._sleep(wait)
            pause = min(pause * 2, LONGEST_PAUSE)

    async def _send_once(self, method: str, path: str, request: Json) -> Any:
        try:
            response = await self._exchange(method, path, **request)
        except httpx.RequestError as error:
            raise Unavailable(f"No answer from Layby: {error!r}") from error
        return _read(response)

    async def _pages(
        self, path: str, query: Mapping[str, Any], read: Callable[[Json], T], *, patient: bool = False
    ) -> AsyncIterator[T]:
        cursor = None
        while True:
            page = await self._send(
                "GET", path, query={**query, "limit": PAGE, "cursor": cursor}, patient=patient
            )
            for item in page["items"]:
                yield read(item)
            if not (cursor := page.get("next_cursor")):
                return


def _read(response: httpx.Response) -> Json | None:
    if response.status_code == 204:
        return None
    try:
        body = response.json()
    except ValueError:
        body = None
    if response.is_success and isinstance(body, dict):
        return body
    error = error_for(response.status_code, body if isinstance(body, dict) else {})
    if isinstance(error, Unavailable) and (seconds := response.headers.get("retry-after", "")).isdecimal():
        error.retry_after = float(seconds)
    raise error


def given(values: Mapping[str, Any]) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def encode(body: object) -> bytes:
    return json.dumps(body, default=_plain, separators=(",", ":")).encode()


def _plain(value: object) -> object:
    if isinstance(value, Ref | Failure):
        return given({each.name: getattr(value, each.name) for each in fields(value)})
    if isinstance(value, Mapping):
        return dict(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)
