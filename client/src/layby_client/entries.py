"""What goes to and comes from the ledger. Fields that a newer Layby adds are kept in `raw`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, TypedDict

from layby_client.errors import LaybyError
from layby_client.events import Json, Ref, ref_from_json

Recoverable = Literal["unknown", "recoverable", "unrecoverable"]


class RetrySpec(TypedDict, total=False):
    max_retries: int
    min_backoff_ms: int
    max_backoff_ms: int | None
    claim_ttl_ms: int
    jitter: float


class Hedging(TypedDict, total=False):
    max_hedged_attempts: int
    delay_ms: int
    budget_ratio: float


class Filters(TypedDict, total=False):
    subscription: str
    context: str
    aggregate: str
    tenant: str
    aggregate_id: str
    partition: int | Sequence[int]
    state: str | Sequence[str]
    cause: str
    q: str
    parked_since: datetime | str
    parked_until: datetime | str


@dataclass(frozen=True, slots=True)
class Failure:
    """A request to park an aggregate, from the first point that isn't handled."""

    subscription: str
    ref: Ref
    _: KW_ONLY
    from_version: int | None = None
    from_position: int | None = None
    partition: int | None = None
    reason: str | None = None
    detail: str | None = None
    failed_at: datetime | None = None
    metadata: Mapping[str, Any] | None = None
    recoverable: Recoverable | None = None
    retries: int | None = None
    retry_at: datetime | None = None
    retry_spec: RetrySpec | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One parked aggregate. Only `Layby.entry` fills in `detail`."""

    id: str
    subscription: str
    ref: Ref
    state: str
    partition: int
    from_version: int
    from_position: int | None
    through_version: int
    through_position: int | None
    reason: str
    detail: str | None
    failed_at: datetime
    parked_at: datetime
    metadata: Json
    retries: int
    retry_at: datetime | None
    retry_spec: RetrySpec | None
    recoverable: str
    request: str | None
    next_attempt_at: datetime | Literal["never"] | None
    revision: int
    raw: Json = field(repr=False, compare=False)


def entry_from_json(json: Json) -> Entry:
    known: Json = {each.name: json.get(each.name) for each in fields(Entry)}
    for name in ("failed_at", "parked_at", "retry_at", "next_attempt_at"):
        if known[name] not in (None, "never"):
            known[name] = datetime.fromisoformat(known[name])
    known.update(ref=ref_from_json(json["ref"]), raw=json)
    return Entry(**known)


@dataclass(frozen=True, slots=True)
class Parked:
    """One result of `park_many`: the entry's `id`, or the `error` that rejected the item."""

    outcome: Literal["parked", "moved", "kept", "rejected"]
    id: str | None
    error: LaybyError | None


class Count(int):
    """A number of entries. When `capped`, counting stopped here and there may be more."""

    capped: bool = False
