"""One step of a bulk operation. Its entries, its items and its counts change in one transaction."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace
from sqlalchemy import text

from layby.domain import bulk as rules
from layby.domain.bulk import Bulk
from layby.domain.errors import Refusal
from layby.domain.subscription import Subscription
from layby.store import bulks, subscriptions, writes
from layby.store.database import Transaction, as_json

BATCH = 1_000
# Requests not yet finished by the owner. Few enough that cancelling takes effect at once.
WINDOW = 2_000

_ITEMS = "bulk_items WHERE bulk_id = :id"
_COLLECT = text(f"""
    WITH outcomes AS MATERIALIZED (
        SELECT ctid, subscription,
            (SELECT request IS NULL AND claim_id IS NULL FROM entries WHERE id = entry_id) AS remains
        FROM {_ITEMS} AND released AND subscription = ANY(:names)),
    finished AS (
        DELETE FROM bulk_items WHERE ctid = ANY(ARRAY(SELECT ctid FROM outcomes WHERE remains IS NOT false)))
    SELECT count(*) FILTER (WHERE remains IS NULL), count(*) FILTER (WHERE remains),
        count(*) FILTER (WHERE NOT remains)
    FROM outcomes""")
_TAKE = text(f"""
    DELETE FROM bulk_items WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM {_ITEMS} AND NOT released AND subscription = ANY(:names) LIMIT :most))
    RETURNING entry_id, rank""")
_AWAIT = text("""
    INSERT INTO bulk_items
    SELECT :id, true, value, CAST(key AS uuid), 0 FROM json_each_text(CAST(:rows AS json))""")
_DISCARD = text(f"""
    DELETE FROM bulk_items WHERE ctid = ANY(ARRAY(SELECT ctid FROM {_ITEMS} AND NOT released LIMIT :most))""")


async def step(tx: Transaction, before: Bulk) -> Bulk:
    found = await subscriptions.load(tx, before.subscriptions)
    owners = {name: standing.subscription for name, standing in found.items()}
    stalled = {
        name
        for name, standing in found.items()
        if before.order.action == "retry" and not standing.subscription.takes_calls
    }
    moving = [name for name in before.subscriptions if name not in stalled]

    bulk, waiting = await _collect(tx, before, moving)
    bulk = rules.judge(bulk, tx.now)
    # A paced retry waits for a paused subscription: requests left there would all start at once on resuming.
    paced = bulk.order.rate_per_second or bulk.order.canary
    if most := rules.room(bulk, min(BATCH, WINDOW - waiting), tx.now):
        bulk = await _release(tx, bulk, moving if paced else before.subscriptions, most, owners)
    bulk = rules.judge(bulk, tx.now)

    busy = True
    if bulk.state == "running":
        names = ", ".join(sorted(stalled))
        bulk = replace(bulk, why=f"Paused or without an endpoint: {names}." if stalled else None)
    else:
        discarded = (await tx.run(_DISCARD, id=bulk.id, most=10 * BATCH)).rowcount
        busy = discarded > 0 or bulk.progress.waiting > 0
    if bulk != before or not busy:
        await bulks.store(tx, bulk, busy=busy)
    return bulk


async def _collect(tx: Transaction, bulk: Bulk, names: Collection[str]) -> tuple[Bulk, int]:
    if not bulk.progress.waiting or not names:
        return bulk, 0
    [(resolved, remaining, waiting)] = await tx.rows(_COLLECT, id=bulk.id, names=list(names))
    return rules.count_outcomes(bulk, resolved, remaining), min(waiting, WINDOW)


async def _release(
    tx: Transaction, bulk: Bulk, names: Collection[str], most: int, owners: dict[str, Subscription]
) -> Bulk:
    ranks = {id: rank for id, rank in await tx.rows(_TAKE, id=bulk.id, names=list(names), most=most)}  # noqa: C416
    if not ranks:
        return bulk
    found = await writes.lock(tx, ranks)
    changes, passed_over = [], Counter[str]()
    for entry in found:
        try:
            changes.append(rules.act(bulk, entry, ranks[entry.id], owners[entry.subscription]))
        except Refusal as refusal:
            passed_over[refusal.detail] += 1
    await writes.save(tx, changes)
    if changes and bulk.order.awaits_owner:
        await tx.run(_AWAIT, id=bulk.id, rows=as_json({c.entry.id: c.entry.subscription for c in changes}))
    return rules.count_release(bulk, len(changes), len(ranks) - len(found), passed_over, tx.now)
