"""An entry: one parked aggregate of one subscription."""

import os
import time
from datetime import datetime
from typing import Any, Literal
from zlib import crc32

from msgspec import Struct

from layby.domain.points import Point
from layby.domain.retry import RetrySpec
from layby.domain.subscription import Subscription
from layby.domain.text import is_skip_only

Recoverable = Literal["unknown", "recoverable", "unrecoverable"]
Action = Literal["retry", "skip", "skip_event"]
Ending = Literal["handled", "skipped"]
Notice = Literal["parked", "exhausted", "skip_only", "breaker_opened", "source_expiring"]
Event = dict[str, Any]

HASHED_PARTITIONS = 16
OWNER = "owner"


class Ref(Struct, frozen=True, order=True, gc=False):
    context: str
    aggregate: str
    tenant: str
    id: str

    def hashed_partition(self) -> int:
        return (
            crc32(f"{self.context}\0{self.aggregate}\0{self.tenant}\0{self.id}".encode()) % HASHED_PARTITIONS
        )


Key = tuple[str, Ref]


class Request(Struct, frozen=True, gc=False):
    action: Action
    actor: str = OWNER
    note: str | None = None


class Claim(Struct, frozen=True, gc=False):
    id: str
    expires_at: datetime
    requested: bool


class Entry(Struct, frozen=True, gc=False):
    id: str
    subscription: str
    ref: Ref
    partition: int
    start: Point
    through: Point
    reason: str
    failed_at: datetime
    parked_at: datetime
    metadata: str = "{}"  # JSON text, which Layby passes on unread
    traceparent: str | None = None
    retries: int = 0
    retry_at: datetime | None = None
    retry_spec: RetrySpec | None = None
    recoverable: Recoverable = "unknown"
    request: Request | None = None
    claim: Claim | None = None
    next_attempt_at: datetime | None = None
    revision: int = 0

    @property
    def key(self) -> Key:
        return self.subscription, self.ref

    @property
    def skip_only(self) -> bool:
        return is_skip_only(self.reason)

    @property
    def holds_more(self) -> bool:
        return self.through.rank > self.start.rank

    @property
    def claim_id(self) -> str | None:
        return None if self.claim is None else self.claim.id

    def spec(self, subscription: Subscription) -> RetrySpec:
        return self.retry_spec or subscription.policy.retry_spec


class Change(Struct, frozen=True, gc=False):
    """What an operation does: the entry as it is afterwards, and the lines for its history."""

    entry: Entry
    actor: str = OWNER
    events: tuple[Event, ...] = ()
    detail: str | None = None  # replaces the stack trace; "" clears it
    ending: Ending | None = None  # set when the entry leaves the ledger
    notice: Notice | None = None


def new_id() -> str:
    """A version 7 UUID. Ids made together sort together, which keeps the indexes on them compact."""
    noise = os.urandom(9).hex()
    stamp = f"{time.time_ns() // 1_000_000:012x}"
    return f"{stamp[:8]}-{stamp[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def span(start: Point, through: Point) -> Event:
    return {
        "from_version": start.version,
        "from_position": start.position,
        "through_version": through.version,
        "through_position": through.position,
    }
