"""What operators do to entries."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, to_builtins

from layby.domain.entry import Action, Change, Entry, Event, Recoverable, Request, span
from layby.domain.errors import Conflict, Invalid, Stale
from layby.domain.points import Point, require_comparable
from layby.domain.retry import RetrySpec
from layby.domain.revising import revise

SkipScope = Literal["all", "event"]


class By(Struct, frozen=True):
    """Who makes a change, and why."""

    actor: str
    note: str | None = None
    bulk_id: str | None = None

    def event(self, kind: str, **facts: object) -> Event:
        return {"kind": kind, "note": self.note, **facts} | (
            {"bulk_id": self.bulk_id} if self.bulk_id else {}
        )


def require_revision(entry: Entry, expected: frozenset[int] | None) -> None:
    if expected is not None and entry.revision not in expected:
        raise Stale("stale_revision", f"The entry has changed: it is now at revision {entry.revision}.")


def request_retry(entry: Entry, by: By) -> Change:
    if entry.skip_only:
        raise Conflict("skip_only", "The source no longer retains this event: skip the entry, or repark it.")
    return _request(entry, "retry", by)


def request_skip(entry: Entry, scope: SkipScope | None, by: By) -> Change:
    if scope is None and not entry.skip_only and entry.holds_more:
        raise Invalid(
            "scope_required",
            f"Events are held after {entry.start}, through {entry.through}. Give scope 'event' to drop "
            "only the failing event and retry the rest, or 'all' to drop them all.",
        )
    if scope == "event" and entry.skip_only:
        raise Conflict("skip_only", "The source no longer retains this range: skip it with scope 'all'.")
    return _request(entry, "skip" if scope == "all" or entry.skip_only else "skip_event", by)


def mark(entry: Entry, recoverable: Recoverable, by: By) -> Change:
    return revise(entry, by.actor, by.event("marked", recoverable=recoverable), recoverable=recoverable)


def apply_spec(entry: Entry, spec: RetrySpec | None, by: By) -> Change:
    return revise(entry, by.actor, by.event("spec_changed", retry_spec=to_builtins(spec)), retry_spec=spec)


def repark(entry: Entry, to: Point, partition: int | None, reason: str, by: By, now: datetime) -> Change:
    require_comparable(to, partition, entry.start, entry.partition)
    if to.rank > entry.through.rank:
        raise Invalid(
            "past_through", f"The entry ends at {entry.through}, before {to}. To drop all of it, skip it."
        )
    dropped = span(entry.start, to.shifted(-1)) if to.rank > entry.start.rank else None
    return revise(
        entry,
        by.actor,
        by.event("reparked", reason=reason, dropped=dropped, **span(to, entry.through)),
        partition=entry.partition if partition is None else partition,
        start=to,
        reason=reason,
        detail="",
        failed_at=now,
    )


def _request(entry: Entry, action: Action, by: By) -> Change:
    request = Request(action, by.actor, by.note)
    return revise(entry, by.actor, by.event("requested", request=action), request=request)
