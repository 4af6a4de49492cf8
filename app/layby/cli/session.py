"""A command's calls to the HTTP API."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from typing import Annotated, Any
from urllib import request
from urllib.parse import quote, urlencode, urlsplit

from typer import Option

from layby.cli import terminal
from layby.cli.address import LOOPBACK, locate
from layby.cli.failure import Exit, Failure

Json = dict[str, Any]

PAGE = 1_000
READ_SECONDS, WRITE_SECONDS = 30, 150
PATIENCE_SECONDS = 60
_EXITS = {
    401: Exit.NOT_ALLOWED,
    403: Exit.NOT_ALLOWED,
    404: Exit.NOT_FOUND,
    422: Exit.USAGE,
    503: Exit.UNREACHABLE,
}

_PANEL = "Connection and output"
Url = Annotated[
    str | None, Option(envvar="LAYBY_URL", help="Default: the Layby running here.", rich_help_panel=_PANEL)
]
Token = Annotated[
    str | None, Option(envvar="LAYBY_TOKEN", help="Default: its admin token.", rich_help_panel=_PANEL)
]


@dataclass
class Session:
    url: Url = None
    token: Token = None
    as_json: Annotated[bool, Option("--json", help="Print JSON, for scripts.", rich_help_panel=_PANEL)] = (
        False
    )

    def show(self, found: Any, for_people: Callable[[Any], object]) -> None:
        if self.as_json:
            print(json.dumps(found, indent=2))  # ASCII only, so no control character gets through
        else:
            for_people(found)

    def get(self, path: str, **query: Any) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self.send("GET", f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path)

    def find(self, path: str) -> Any:
        """None if there is no such thing."""
        try:
            return self.get(path)
        except Failure as failure:
            if not (failure.code or "").endswith("_not_found"):
                raise
            return None

    def get_patiently(self, path: str, **query: Any) -> Any:
        """For the middle of a long job, which should outlast a restart of the node."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.get(path, **query)
            except Failure as failure:
                passing = failure.exit == Exit.UNREACHABLE and failure.code != "database_slow"
                if not passing or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def every(self, path: str, **query: Any) -> Iterator[Json]:
        page = self.get(path, limit=PAGE, **query)
        yield from page["items"]
        while page["next_cursor"]:
            page = self.get_patiently(path, limit=PAGE, cursor=page["next_cursor"], **query)
            yield from page["items"]

    def first(self, limit: int, path: str, **query: Any) -> tuple[list[Json], bool]:
        """Up to `limit` items, and whether there are more."""
        items: list[Json] = []
        cursor = None
        while len(items) < limit and (cursor or not items):
            page = self.get(path, limit=min(PAGE, limit - len(items)), cursor=cursor, **query)
            items, cursor = items + page["items"], page["next_cursor"]
            if not page["items"]:
                break
        return items, cursor is not None

    def show_first(self, limit: int, path: str, query: Json, for_people: Callable[[Any], object]) -> None:
        items, more = self.first(limit, path, **query)
        self.show(items, for_people)
        if more:
            terminal.aside(f"These are the first {limit:,}. Narrow the filters, or raise --limit.")

    def send(
        self, method: str, path: str, body: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        url, token = self._address
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **(headers or {})}
        data = None if body is None else json.dumps(body).encode()
        try:
            sending = request.Request(f"{url}/v1{path}", data, dict(headers), method=method)
            with self._opener.open(
                sending, timeout=READ_SECONDS if method == "GET" else WRITE_SECONDS
            ) as got:
                status, content = got.status, got.read()
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            doubt = (
                "" if method == "GET" or isinstance(cause, ConnectionRefusedError) else " It may have acted."
            )
            raise Failure(Exit.UNREACHABLE, f"No answer from Layby at {url}: {cause}.{doubt}") from None
        return None if status == 204 else _decoded(url, status, content)

    @cached_property
    def _address(self) -> tuple[str, str]:
        url, token = locate(self.url, self.token)
        if not (token.isascii() and token.isprintable()):
            raise Failure(Exit.USAGE, "The token has a character that no token has. Copy it again.")
        return url, token

    @cached_property
    def _opener(self) -> request.OpenerDirector:
        """Follows no redirect, which would take the token elsewhere, and uses no proxy for this machine."""
        opener, parts = request.OpenerDirector(), urlsplit(self._address[0])
        opener.add_handler(request.HTTPHandler())
        opener.add_handler(request.HTTPSHandler())
        if parts.hostname not in LOOPBACK:
            opener.add_handler(request.ProxyHandler())
        return opener


def segment(text: str) -> str:
    """Text as one segment of a path."""
    return quote(text, safe="", errors="replace")


def _decoded(url: str, status: int, content: bytes) -> Json:
    try:
        answer = json.loads(content)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or (status >= 300 and not {"code", "detail"} <= answer.keys()):
        raise Failure(
            Exit.UNREACHABLE, f"{url} answered HTTP {status}, but not as Layby does. Check the URL."
        )
    if status >= 300:
        raise Failure(_EXITS.get(status, Exit.REFUSED), answer["detail"], answer["code"])
    return answer
