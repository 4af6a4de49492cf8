"""What subscribers do to entries: park and hold."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from layby.domain.entry import Change, Entry, Key, Recoverable, Ref, new_id, span
from layby.domain.points import Point, furthest, require_comparable
from layby.domain.retry import RetrySpec
from layby.domain.revising import revise

Outcome = Literal["parked", "moved", "kept"]


class Park(Struct, frozen=True, gc=False):
    subscription: str
    ref: Ref
    point: Point
    actor: str
    partition: int | None = None
    reason: str = ""
    detail: str = ""
    failed_at: datetime | None = None
    metadata: str = "{}"
    traceparent: str | None = None
    retries: int = 0
    retry_at: datetime | None = None
    retry_spec: RetrySpec | None = None
    recoverable: Recoverable = "unknown"

    @property
    def key(self) -> Key:
        return self.subscription, self.ref


class Hold(Struct, frozen=True, gc=False):
    subscription: str
    ref: Ref
    point: Point
    partition: int | None = None

    @property
    def key(self) -> Key:
        return self.subscription, self.ref


def park(existing: Entry | None, order: Park, now: datetime) -> tuple[Outcome, Change]:
    partition = order.ref.hashed_partition() if order.partition is None else order.partition
    failed_at = min(order.failed_at or now, now)
    if existing is None:
        return "parked", _first_park(order, partition, failed_at, now)
    reached = hold(existing, order.point, order.partition)
    if order.point.rank >= existing.start.rank:
        return "kept", reached
    return "moved", revise(
        existing,
        order.actor,
        {"kind": "moved", "reason": order.reason, **span(order.point, existing.through)},
        partition=partition,
        start=order.point,
        reason=order.reason,
        detail=order.detail,
        metadata=order.metadata,
        traceparent=order.traceparent,
        failed_at=failed_at,
    )


def hold(entry: Entry, point: Point, partition: int | None) -> Change:
    """Raise `through`. That is no revision, so a busy aggregate can't starve a claim or an operator."""
    require_comparable(point, partition, entry.start, entry.partition)
    return Change(replace(entry, through=furthest(entry.through, point)))


def _first_park(order: Park, partition: int, failed_at: datetime, now: datetime) -> Change:
    entry = Entry(
        new_id(),
        order.subscription,
        order.ref,
        partition,
        start=order.point,
        through=order.point,
        reason=order.reason,
        failed_at=failed_at,
        parked_at=now,
        metadata=order.metadata,
        traceparent=order.traceparent,
        retries=order.retries,
        retry_at=order.retry_at and min(order.retry_at, now),
        retry_spec=order.retry_spec,
        recoverable=order.recoverable,
    )
    event = {"kind": "parked", "reason": order.reason, **span(order.point, order.point)}
    notice: Literal["skip_only", "parked"] = "skip_only" if entry.skip_only else "parked"
    return Change(entry, order.actor, (event,), order.detail or None, notice=notice)
