"""What the owner does to a due entry: take a skip, claim a retry, or schedule."""

from datetime import datetime
from zlib import crc32

from msgspec.structs import replace

from layby.domain.entry import Change, Claim, Entry, Request, new_id, span
from layby.domain.retry import MILLISECOND, NEVER, RetrySpec
from layby.domain.revising import resolve, revise


def next_attempt(entry: Entry, spec: RetrySpec) -> datetime:
    """When the next automatic retry is due. One that is already scheduled stands."""
    if entry.next_attempt_at is not None:
        return entry.next_attempt_at
    if entry.skip_only or entry.recoverable == "unrecoverable":
        return NEVER
    # Luck comes from the entry, so looking at it again doesn't roll the dice again.
    luck = crc32(f"{entry.id}{entry.retries}".encode()) / 2**32 if spec.jitter else 0.0
    if entry.retries == 0 or entry.retry_at is None:
        return spec.next_attempt(entry.retries, entry.failed_at, luck)
    return spec.next_attempt(entry.retries, entry.retry_at, luck)


def schedule(entry: Entry, at: datetime) -> Entry:
    return replace(entry, next_attempt_at=at, revision=entry.revision + 1)


def claim(entry: Entry, spec: RetrySpec, now: datetime) -> Entry:
    """Take a waiting retry request, which is free, or else spend an automatic retry."""
    requested = entry.request is not None
    return replace(
        entry,
        claim=Claim(new_id(), now + spec.claim_ttl_ms * MILLISECOND, requested),
        request=None,
        retries=entry.retries if requested else entry.retries + 1,
        retry_at=entry.retry_at if requested else now,
        next_attempt_at=None,
        revision=entry.revision + 1,
    )


def wants_skip(entry: Entry) -> bool:
    return entry.request is not None and entry.request.action != "retry"


def take_skip(entry: Entry) -> Change | None:
    request = entry.request
    if request is None or request.action == "retry" or entry.claim is not None:
        return None
    whole = request.action == "skip"
    event = {
        "kind": "skipped",
        "scope": "all" if whole else "event",
        "note": request.note,
        "dropped": span(entry.start, entry.through if whole else entry.start),
    }
    if whole or not entry.holds_more:
        return resolve(entry, request.actor, event, "skipped")
    return revise(entry, request.actor, event, start=entry.start.shifted(1), request=Request("retry"))
