"""Layby's HTTP API, a method a route. `Layby` and `AsyncLayby` both take their methods from here."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar, Unpack
from urllib.parse import quote

from layby_client.entries import (
    Count,
    Entry,
    Failure,
    Filters,
    Hedging,
    Parked,
    Recoverable,
    RetrySpec,
    entry_from_json,
)
from layby_client.errors import error_for
from layby_client.events import Event, Json, Ref, ref_from_json
from layby_client.modes import listing, operation
from layby_client.transport import Transport, encode, given

T = TypeVar("T")
BATCH_ITEMS, BATCH_BYTES = 1_000, 4 << 20
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Routes(Transport):
    # What a consumer needs. These wait for Layby while it is away.

    @operation
    async def park(self, failure: Failure, *, traceparent: str | None = None) -> Entry:
        """Park an aggregate, or widen its entry if it is parked already."""
        # It comes from the event, and one that can't go in a header must not keep the park from Layby.
        well_formed = isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent)
        headers = {"traceparent": traceparent if well_formed else None}
        answer = await self._send("POST", "/v1/entries", failure, headers=headers, patient=True)
        return entry_from_json(answer["entry"])

    @operation
    async def park_many(self, failures: Iterable[Failure]) -> list[Parked]:
        """Park any number. The results are in order, and a rejected item spoils no other."""
        parked = []
        for batch in _batches(failures):
            answer = await self._send("POST", "/v1/entries/batch", {"entries": batch}, patient=True)
            for result in answer["results"]:
                error = error_for(p.get("status", 422), p) if (p := result.get("problem")) else None
                parked.append(Parked(result["outcome"], result.get("id"), error))
        return parked

    @operation
    async def hold(self, subscription: str, events: Iterable[Event[object]]) -> list[bool]:
        """For each event, whether its aggregate is parked, and so its entry now covers the event."""
        held: list[bool] = []
        points = (
            given({"ref": e.ref, "version": e.version, "position": e.position, "partition": e.partition})
            for e in events
        )
        for batch in _batches(points):
            body = {"subscription": subscription, "events": batch}
            answer = await self._send("POST", "/v1/holds", body, patient=True)
            held += [result["held"] for result in answer["results"]]
        return held

    @operation
    async def parked_refs(self, subscription: str) -> set[Ref]:
        """Every aggregate that the subscription has parked."""
        entries = self._pages("/v1/entries", {"subscription": subscription}, dict, patient=True)
        return {ref_from_json(entry["ref"]) async for entry in entries}

    # Reading entries

    @listing
    def entries(self, /, **filters: Unpack[Filters]) -> AsyncIterator[Entry]:
        return self._pages("/v1/entries", filters, entry_from_json)

    @listing
    def due(
        self, /, at: datetime | Literal["never"] | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[Entry]:
        """The entries that are due at a time (now). Reading claims nothing."""
        return self._pages("/v1/entries/due", {**filters, "at": at}, entry_from_json)

    @operation
    async def count(self, /, *, max: int | None = None, **filters: Unpack[Filters]) -> Count:
        answer = await self._send("GET", "/v1/entries/count", query={**filters, "max": max})
        count = Count(answer["count"])
        count.capped = answer["capped"]
        return count

    @operation
    async def entry(self, id: str) -> Entry:
        return entry_from_json(await self._send("GET", _path("entries", id)))

    @listing
    def history(self, id: str) -> AsyncIterator[Json]:
        """What happened to an entry, oldest first; also after it is resolved."""
        return self._pages(_path("entries", id, "history"), {}, dict)

    @listing
    def resolved(self, /, **filters: Any) -> AsyncIterator[Json]:
        """The entries that were resolved lately."""
        return self._pages("/v1/resolved", filters, dict)

    # Changing an entry. With `revision`, each raises `Stale` if the entry has moved on.

    @operation
    async def retry(self, id: str, *, note: str | None = None, revision: int | None = None) -> Entry:
        return await self._change("POST", id, "retry", given({"note": note}), revision)

    @operation
    async def skip(
        self,
        id: str,
        scope: Literal["all", "event"] | None = None,
        *,
        note: str | None = None,
        revision: int | None = None,
    ) -> Entry:
        """Drop the failing event, or all that the entry covers, on the record."""
        return await self._change("POST", id, "skip", given({"scope": scope, "note": note}), revision)

    @operation
    async def mark(self, id: str, recoverable: Recoverable, *, revision: int | None = None) -> Entry:
        return await self._change("POST", id, "mark", {"recoverable": recoverable}, revision)

    @operation
    async def set_retry_spec(self, id: str, spec: RetrySpec | None, *, revision: int | None = None) -> Entry:
        """Give the entry a spec of its own; None returns it to the subscription's."""
        return await self._change("DELETE" if spec is None else "PUT", id, "retry-spec", spec, revision)

    @operation
    async def repark(
        self,
        id: str,
        *,
        reason: str,
        from_version: int | None = None,
        from_position: int | None = None,
        partition: int | None = None,
        revision: int | None = None,
    ) -> Entry:
        """Move the start of the entry's range, either way."""
        start = {"from_version": from_version, "from_position": from_position, "partition": partition}
        return await self._change("POST", id, "repark", {**given(start), "reason": reason}, revision)

    async def _change(self, method: str, id: str, action: str, body: object, revision: int | None) -> Entry:
        headers = {"if-match": None if revision is None else f'"{revision}"'}
        return entry_from_json(await self._send(method, _path("entries", id, action), body, headers=headers))

    # Subscriptions

    @operation
    async def put_subscription(
        self,
        /,
        name: str,
        endpoints: str | Sequence[str],
        *,
        secret: str | None = None,
        retry_spec: RetrySpec | None = None,
        hedging: Hedging | None = None,
        timeout_ms: int | None = None,
        max_in_flight: int | None = None,
        **settings: Any,
    ) -> Json:
        """Create or replace a subscription. What is left out takes its default, but a secret is kept."""
        body = {
            "endpoints": _many(endpoints),
            "secret": secret,
            "retry_spec": retry_spec,
            "hedging": hedging,
            "timeout_ms": timeout_ms,
            "max_in_flight": max_in_flight,
        }
        return await self._json("PUT", _path("subscriptions", name), {**given(body), **settings})

    @operation
    async def subscription(self, name: str) -> Json:
        return await self._json("GET", _path("subscriptions", name))

    @listing
    def subscriptions(self) -> AsyncIterator[Json]:
        return self._pages("/v1/subscriptions", {}, dict)

    @operation
    async def delete_subscription(self, name: str) -> None:
        await self._send("DELETE", _path("subscriptions", name))

    @operation
    async def pause(self, name: str) -> Json:
        return await self._json("POST", _path("subscriptions", name, "pause"))

    @operation
    async def resume(self, name: str) -> Json:
        return await self._json("POST", _path("subscriptions", name, "resume"))

    @listing
    def partitions(self, name: str) -> AsyncIterator[Json]:
        return self._pages(_path("subscriptions", name, "partitions"), {}, dict)

    # Operating at scale

    @listing
    def nodes(self) -> AsyncIterator[Json]:
        return self._pages("/v1/nodes", {}, dict)

    @listing
    def summary(self, *, subscription: str | None = None) -> AsyncIterator[Json]:
        """For each subscription, its entries by state."""
        return self._pages("/v1/summary", {"subscription": subscription}, dict)

    @listing
    def causes(self, /, **filters: Unpack[Filters]) -> AsyncIterator[Json]:
        return self._pages("/v1/causes", filters, dict)

    @operation
    async def start_bulk(
        self, /, action: Literal["retry", "skip", "mark", "retry_spec"], filter: Filters, **fields: Any
    ) -> Json:
        """Act on every match. `fields` are the action's own, `rate_per_second`, `canary` and `dry_run`."""
        lists = {name: _many(value) for name, value in filter.items() if name in ("partition", "state")}
        body = {"action": action, "filter": {**filter, **lists}, **fields}
        return await self._json("POST", "/v1/bulk", body)

    @operation
    async def bulk(self, id: str) -> Json:
        return await self._json("GET", _path("bulk", id))

    @listing
    def bulks(self) -> AsyncIterator[Json]:
        return self._pages("/v1/bulk", {}, dict)

    @operation
    async def cancel_bulk(self, id: str) -> Json:
        return await self._json("POST", _path("bulk", id, "cancel"))

    @operation
    async def create_token(
        self,
        name: str,
        role: Literal["viewer", "subscriber", "operator", "admin"],
        *,
        subscriptions: Sequence[str] | None = None,
        tenants: Sequence[str] | None = None,
    ) -> Json:
        """The answer's `token` is shown this once."""
        scope = given({"subscriptions": subscriptions, "tenants": tenants})
        return await self._json("POST", "/v1/tokens", {"name": name, "role": role, **scope})

    @listing
    def tokens(self) -> AsyncIterator[Json]:
        return self._pages("/v1/tokens", {}, dict)

    @operation
    async def delete_token(self, id: str) -> None:
        await self._send("DELETE", _path("tokens", id))

    @operation
    async def request(self, /, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call a route that has no method here."""
        return await self._send(method, path, body, query=query)

    async def _json(self, method: str, path: str, body: object = None) -> Json:
        return dict(await self._send(method, path, body))


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(str(part), safe="") for part in parts)


def _many(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | int) else list(value)


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Split to fit Layby's limits on a request."""
    batch: list[T] = []
    size = 0
    for item in items:
        item_size = len(encode(item))
        if batch and (len(batch) == BATCH_ITEMS or size + item_size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch
