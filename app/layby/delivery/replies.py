"""Reading what an endpoint sent back. Only an explicit `handled` can ever resolve an entry."""

import asyncio
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, cast, get_args

import aiohttp
from msgspec import Struct
from pydantic.alias_generators import to_snake

from layby.delivery.connections import Response
from layby.domain.answers import Expired, Failed, Handled
from layby.domain.entry import Recoverable
from layby.domain.points import LAST_POINT
from layby.domain.text import DETAIL_BYTES, REASON_BYTES, error_text, storable

MOST_BYTES = 64 * 1024
LONGEST_RETRY_AFTER_SECONDS = 300.0
OUTAGE_STATUSES = (429, 502, 503, 504)
EXPECTED = 'expected 200 with {"outcome": "handled"}, "failed" or "expired"'

_EXCERPT_BYTES = 2_000
_EXCERPT_SECONDS = 0.25
_POINT_WORDS = ("version", "position", "through", "offset")
_URL = re.compile(r"https?://\S+")


class Reply(Struct, frozen=True, gc=False):
    answer: Handled | Failed | Expired
    final: bool = False  # ends the race
    outage: bool = False  # says that the endpoint is down, not that the handler failed
    refused: bool = False  # no connection was made
    retry_after: float | None = None


def failure(reason: str, detail: str = "", **facts: Any) -> Reply:
    return Reply(Failed(storable(reason, REASON_BYTES), storable(detail, DETAIL_BYTES)), **facts)


def from_error(error: Exception, endpoint: str) -> Reply:
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = getattr(error.os_error, "strerror", None) or error.os_error
        return failure(f"Can't connect to {endpoint}: {cause}", outage=True, refused=True)
    cause = error.message if isinstance(error, aiohttp.http.HttpProcessingError) else error
    # Some of aiohttp's errors print the whole URL, whose query may be a secret.
    line = _URL.sub("it", " ".join(str(cause).split()))
    return failure(f"The call to {endpoint} broke: {type(error).__name__}: {line}", outage=True)


async def read(response: Response, endpoint: str, now: datetime) -> Reply:
    status = response.status
    if status != 200:
        wait = _retry_after(response.headers.get("Retry-After"), now) if status in (429, 503) else None
        aside = ", and redirects are not followed" if 300 <= status < 400 else ""
        return failure(
            f"HTTP {status} from {endpoint}{aside}; {EXPECTED}",
            await _excerpt(response),
            final=wait is not None,
            outage=status in OUTAGE_STATUSES,
            retry_after=wait,
        )
    body = b""
    while not response.content.at_eof() and len(body) <= MOST_BYTES:
        body += await response.content.read(MOST_BYTES + 1 - len(body))
    try:
        if len(body) > MOST_BYTES:
            raise ValueError("is longer than 64 KiB")
        return _usual(body) if len(body) < 32 else _reply(body)
    except ValueError as problem:
        detail = body[:_EXCERPT_BYTES].decode(errors="replace")
        return failure(f"HTTP 200 from {endpoint}, but the answer {problem}; {EXPECTED}", detail)


def _reply(body: bytes) -> Reply:
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON" if body else "is empty") from None
    if not isinstance(sent, dict):
        raise ValueError("is not a JSON object")
    fields = {to_snake(name): value for name, value in sent.items() if value is not None and len(name) < 64}
    reason = error_text(fields.get("reason"), REASON_BYTES)
    match str(fields.get("outcome")).lower():
        case "handled":
            return Reply(_handled(fields), final=True)
        case "expired":
            return Reply(Expired(reason), final=True)
        case "failed":
            return Reply(_failed(fields, reason or "The subscriber failed and gave no reason."), final=True)
    raise ValueError(f"has the outcome {sent['outcome']!r:.60}" if "outcome" in sent else "has no outcome")


_usual = lru_cache(maxsize=32)(_reply)  # nearly every answer is the same few bytes


def _handled(fields: dict[str, Any]) -> Handled:
    # Ignoring a misspelt or misplaced point would confirm events that the subscriber never reached.
    nested = {
        f"{name}.{inner:.64}" for name, value in fields.items() if isinstance(value, dict) for inner in value
    }
    for name in (fields.keys() | nested) - {"through_version", "through_position"}:
        if any(word.endswith(_POINT_WORDS) for word in re.split("[._]", to_snake(name))):
            raise ValueError(f"has the field {name!r}, where through_version or through_position is meant")
    return Handled(_number(fields, "through_version"), _number(fields, "through_position"))


def _failed(fields: dict[str, Any], reason: str) -> Failed:
    mark = fields.get("recoverable", "unknown")
    mark = {"true": "recoverable", "false": "unrecoverable"}.get(str(mark).lower(), str(mark).lower())
    try:
        if mark not in get_args(Recoverable):
            raise ValueError(f"has recoverable {mark!r:.60}")
        version, position = _number(fields, "version"), _number(fields, "position")
    except ValueError as problem:
        raise ValueError(f"{problem} (its reason: {reason})") from None
    return Failed(
        reason, error_text(fields.get("detail"), DETAIL_BYTES), version, position, cast(Recoverable, mark)
    )


def _number(fields: dict[str, Any], name: str) -> int | None:
    if (value := fields.get(name)) is None:
        return None
    if (digits := re.fullmatch(r"([0-9]{1,19})(\.0)?", str(value))) and int(digits[1]) <= LAST_POINT:
        return int(digits[1])
    raise ValueError(f"has {name} {value!r:.60}, which is not a whole number from 0 to 2^63-1")


def _retry_after(header: str | None, now: datetime) -> float | None:
    if header is None:
        return None
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
            seconds = float(header)
        else:
            until = parsedate_to_datetime(header)
            seconds = (until.replace(tzinfo=until.tzinfo or UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0.0), LONGEST_RETRY_AFTER_SECONDS)


async def _excerpt(response: Response) -> str:
    """The start of an error page. The status has said all that matters, so it isn't worth waiting for."""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_EXCERPT_SECONDS):
            return (await response.content.read(_EXCERPT_BYTES)).decode(errors="replace")
    return ""
