"""Bulk operations as stored: the record, and the entries that matched when it was made."""

from datetime import timedelta
from typing import Any

from msgspec import convert
from msgspec.structs import replace
from sqlalchemy import delete, false, func, insert, literal, select, update

from layby.domain.access import Caller, Scope
from layby.domain.bulk import Bulk, Order, Progress, Step, judge
from layby.domain.entry import new_id
from layby.domain.errors import Conflict, NotFound
from layby.store.database import Transaction
from layby.store.filters import Filter, conditions, source
from layby.store.tables import Id, bulk_items, bulks, entries


async def create(
    tx: Transaction,
    order: Order,
    where: Filter,
    shown: dict[str, Any],
    caller: Caller,
    max_total: int | None = None,
) -> Bulk:
    id, rank = new_id(), func.coalesce(entries.c.from_position, entries.c.from_version)
    matching = select(literal(id, Id), false(), entries.c.subscription, entries.c.id, rank)
    matching = matching.select_from(source(where)).where(*conditions(where))
    added = (
        insert(bulk_items)
        .from_select(["bulk_id", "released", "subscription", "entry_id", "rank"], matching)
        .returning(bulk_items.c.subscription)
        .cte()
    )
    counts: dict[str, int] = dict(
        await tx.rows(select(added.c.subscription, func.count()).group_by(added.c.subscription))
    )
    total = sum(counts.values())
    if max_total is not None and total > max_total:  # The rollback takes the items away again.
        raise Conflict(
            "too_many_matches",
            f"Nothing was done: {total:,} entries match now, more than the {max_total:,} agreed (max_total).",
        )
    tenants = where.scope.tenants if where.tenant is None else (where.tenant,)
    bulk = Bulk(
        id=id,
        order=order,
        filter=shown,
        actor=caller.name,
        scope=Scope(
            where.scope.subscriptions if where.subscription is None else (where.subscription,), tenants
        ),
        subscriptions=tuple(sorted(counts)),
        total=total,
        progress=Progress(step=Step(order.canary) if order.canary else None),
        state="running",
        why=None,
        created_at=tx.now,
        ended_at=None,
    )
    bulk = judge(bulk, tx.now)
    await tx.run(insert(bulks).values(id=id, state=bulk.state, busy=bulk.total > 0, body=bulk))
    return bulk


async def get(tx: Transaction, id: str, scope: Scope, *, lock: bool = False) -> Bulk:
    query = select(bulks.c.body).where(bulks.c.id == id)
    body = await tx.scalar(query.with_for_update() if lock else query)
    if body is None or not scope.contains((bulk := convert(body, Bulk)).scope):
        raise NotFound("bulk_not_found", "No bulk operation has this id.")
    return bulk


async def page(tx: Transaction, scope: Scope, before: str | None, limit: int) -> list[Bulk]:
    """Newest first. A scoped token sees those that could touch nothing outside its scope."""
    query = select(bulks.c.body).order_by(bulks.c.id.desc()).limit(limit)
    for name in ("subscriptions", "tenants"):
        if (allowed := getattr(scope, name)) is not None:
            query = query.where(bulks.c.body["scope"][name].contained_by(list(allowed)))
    if before is not None:
        query = query.where(bulks.c.id < before)
    return [convert(body, Bulk) for (body,) in await tx.rows(query)]


async def cancel(tx: Transaction, id: str, caller: Caller) -> Bulk:
    bulk = await get(tx, id, caller.scope, lock=True)
    if bulk.state == "running":
        bulk = replace(bulk, state="cancelled", why=f"Cancelled by {caller.name}.", ended_at=tx.now)
        await store(tx, bulk, busy=True)
    return bulk


async def busy_ids(tx: Transaction) -> list[str]:
    return list((await tx.run(select(bulks.c.id).where(bulks.c.busy))).scalars())


async def take(tx: Transaction, id: str) -> Bulk | None:
    """Lock a bulk operation for one step, unless another node is at it."""
    query = select(bulks.c.body).where(bulks.c.id == id, bulks.c.busy).with_for_update(skip_locked=True)
    return convert(await tx.scalar(query), Bulk | None)


async def store(tx: Transaction, bulk: Bulk, *, busy: bool) -> None:
    changed = {"state": bulk.state, "busy": busy, "body": bulk, "visited_at": tx.now}
    await tx.run(update(bulks).where(bulks.c.id == bulk.id).values(changed))


async def prune(tx: Transaction, keep: timedelta) -> None:
    await tx.run(delete(bulks).where(~bulks.c.busy, bulks.c.visited_at < tx.now - keep))
