"""Judges a journal. It imports nothing of Layby, and never reads its database."""

from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from tests.chaos.journal import Journal, Key

# A subscriber may notice a hang-up a moment after a call that came later.
NOTICE_SECONDS = 0.02


class Violation(NamedTuple):
    kind: str
    key: Key
    detail: str


def check(journal: Journal) -> list[Violation]:
    return [*_lost(journal), *_claimed_twice(journal), *_resolved_unconfirmed(journal), *_unfinished(journal)]


def _lost(journal):
    covered = defaultdict(list)
    for key, _, points in _releases(journal):
        covered[key].append(points)
    for key, points in journal.remaining.values():
        covered[key].append(points)
    for ack in journal.acks:
        if not any(ack.point in points for points in covered[ack.key]):
            yield Violation("lost", ack.key, f"{ack.point} was acknowledged, but never confirmed or skipped")


def _claimed_twice(journal):
    """A claim is surely live from its first call until one of its calls ends, or its deadline passes."""
    claims = defaultdict(dict)
    for call in journal.calls:
        of_entry = claims[call.key, call.entry_id]
        began, ended = of_entry.get(call.retry_id, (call.arrived, call.deadline))
        of_entry[call.retry_id] = min(began, call.arrived), min(ended, call.ended)
    for (key, _), of_entry in claims.items():
        for (one, first), (other, second) in combinations(of_entry.items(), 2):
            if (overlap := min(first[1], second[1]) - max(first[0], second[0])) > NOTICE_SECONDS:
                yield Violation("claimed twice", key, f"{one} and {other} were both live for {overlap:.3f} s")


def _resolved_unconfirmed(journal):
    """An entry that is gone must have been released as far as it was ever known to reach."""
    reach = defaultdict(int)
    for key, entry_id, point in [
        *((ack.key, ack.entry_id, ack.point) for ack in journal.acks if ack.entry_id),
        *((call.key, call.entry_id, call.asked[-1]) for call in journal.calls),
    ]:
        reach[key, entry_id] = max(reach[key, entry_id], point)
    released = {(key, id) for key, id, points in _releases(journal) if reach.get((key, id), -1) in points}
    for key, entry_id in reach.keys() - released:
        if entry_id not in journal.remaining:
            yield Violation("resolved unconfirmed", key, f"{entry_id} is gone with no confirmation or skip")


def _unfinished(journal):
    for entry_id, (key, _) in journal.remaining.items():
        yield Violation("unfinished", key, f"{entry_id} is still parked")


def _releases(journal):
    yield from ((call.key, call.entry_id, call.confirmed) for call in journal.calls)
    yield from ((skip.key, skip.entry_id, skip.dropped) for skip in journal.skips)
