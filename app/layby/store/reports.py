"""Figures over all entries. These read the whole table, so they run on the pool for slow queries."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, field
from sqlalchemy import func, or_, select, text

from layby.domain.state import State
from layby.store.database import Transaction
from layby.store.filters import STATE, WITH_SUBSCRIPTION, Filter, conditions, source
from layby.store.tables import entries


class Tally(Struct):
    states: Counter[State] = field(default_factory=Counter)
    oldest_parked_at: datetime | None = None
    overdue: timedelta | None = None


async def tallies(tx: Transaction, where: Filter) -> dict[str, Tally]:
    rows = await tx.rows(
        select(
            entries.c.subscription,
            STATE,
            func.count(),
            func.min(entries.c.parked_at),
            func.min(entries.c.queued_at),
        )
        .select_from(WITH_SUBSCRIPTION)
        .where(*conditions(where))
        .group_by(text("1, 2"))
    )
    found: dict[str, Tally] = {}
    for name, state, count, parked_at, queued_at in rows:
        tally = found.setdefault(name, Tally())
        tally.states[state] = count
        tally.oldest_parked_at = min(tally.oldest_parked_at or parked_at, parked_at)
        if state in ("due", "requested", "pending"):
            tally.overdue = max(tally.overdue or timedelta(), tx.now - queued_at)
    return found


async def causes(tx: Transaction, where: Filter, after: tuple[int, str] | None, limit: int) -> Sequence[Any]:
    """Largest first."""
    count = func.count().label("count")
    query = (
        select(
            entries.c.cause,
            func.min(entries.c.reason.collate("C")).label("reason"),
            count,
            func.min(entries.c.parked_at).label("oldest_parked_at"),
        )
        .select_from(source(where))
        .where(*conditions(where))
        .group_by(entries.c.cause)
    )
    if after is not None:
        query = query.having(or_(count < after[0], (count == after[0]) & (entries.c.cause > after[1])))
    return await tx.rows(query.order_by(count.desc(), entries.c.cause).limit(limit))


async def partitions(tx: Transaction, where: Filter, after: int, limit: int) -> Sequence[Any]:
    return await tx.rows(
        select(entries.c.partition, func.count())
        .where(*conditions(where), entries.c.partition > after)
        .group_by(entries.c.partition)
        .order_by(entries.c.partition)
        .limit(limit)
    )


async def partitions_in(tx: Transaction, shards: Collection[int]) -> dict[str, int]:
    """How many partitions with entries each subscription has in those shards."""
    pairs = select(entries.c.subscription, entries.c.partition).where(entries.c.shard.in_(shards)).distinct()
    return Counter(name for name, _ in await tx.rows(pairs))
