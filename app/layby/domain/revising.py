"""What every stored change of an entry has in common."""

from typing import Any

from msgspec.structs import replace

from layby.domain.entry import Change, Ending, Entry, Event


def revise(before: Entry, actor: str, *events: Event, detail: str | None = None, **fields: Any) -> Change:
    """Set `fields`, unschedule, count the revision, and withdraw a request that no longer applies."""
    after = replace(before, next_attempt_at=None, revision=before.revision + 1, **fields)
    if why := _why_withdrawn(before, after):
        assert after.request is not None
        events += ({"kind": "withdrawn", "request": after.request.action, "why": why},)
        after = replace(after, request=None)
    became_skip_only = after.skip_only and not before.skip_only
    return Change(after, actor, events, detail, notice="skip_only" if became_skip_only else None)


def resolve(entry: Entry, actor: str, event: Event, ending: Ending) -> Change:
    last = replace(entry, revision=entry.revision + 1)
    return Change(last, actor, (event, {"kind": "resolved", "how": ending}), ending=ending)


def _why_withdrawn(before: Entry, after: Entry) -> str | None:
    if after.request is None:
        return None
    if after.request.action != "retry" and after.start.rank != before.start.rank:
        return "The entry now starts at another event, so the skip was decided about another failure."
    if after.request.action != "skip" and after.skip_only:
        return "The source no longer retains the event, so the entry can only be skipped whole."
    return None
