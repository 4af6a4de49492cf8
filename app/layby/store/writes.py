"""Set-based writes of entries. The rules are the domain's: these only store what it decided.

Rows are always locked in id order, and inserted in key order, so batches can't deadlock. Updates look their
new values up in one JSON object instead of joining it: a join's order is the planner's to get wrong.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace
from sqlalchemy import TextClause, text

from layby.domain.entry import Change, Entry, Key
from layby.domain.points import Point
from layby.store import history
from layby.store.database import Transaction, as_json
from layby.store.rows import (
    DERIVED_COLUMNS,
    READ,
    READ_COLUMNS,
    TURN_COLUMNS,
    all_fields,
    entry_from,
    turn_fields,
)
from layby.store.tables import KEY_COLUMNS

_WRITTEN = (*READ_COLUMNS, *DERIVED_COLUMNS)
_IDS = "ARRAY(SELECT CAST(json_array_elements_text(CAST(:ids AS json)) AS uuid))"
_NAMED = "id = ANY(ARRAY(SELECT CAST(jsonb_object_keys(CAST(:rows AS jsonb)) AS uuid)))"
_ITS = "(CAST(:rows AS jsonb) -> CAST(entries.id AS text))"


def _update(columns: Iterable[str], condition: str, returning: str) -> TextClause:
    names = ", ".join(columns)
    return text(f"""
        UPDATE entries SET ({names}, changed_at) = (
            SELECT {names}, CASE WHEN new.revision = entries.revision THEN entries.changed_at ELSE now() END
            FROM jsonb_populate_record(CAST(NULL AS entries), {_ITS}) AS new)
        WHERE {_NAMED} {condition} RETURNING {returning}""")


_UPDATE = _update([name for name in _WRITTEN if name not in ("id", *KEY_COLUMNS)], "", "id")
_ADVANCE = _update(
    TURN_COLUMNS,
    f"AND revision + 1 = CAST({_ITS} -> 'revision' AS bigint)",
    "id, through_version, through_position",
)
_INSERT = text(f"""
    INSERT INTO entries ({", ".join(_WRITTEN)})
    SELECT {", ".join(_WRITTEN)} FROM json_populate_recordset(CAST(NULL AS entries), CAST(:rows AS json))
    ON CONFLICT ({", ".join(KEY_COLUMNS)}) DO NOTHING RETURNING id""")
_REMOVE = text(f"""
    WITH removed AS (
        DELETE FROM entries WHERE {_NAMED}
            AND revision = CAST({_ITS} -> 0 AS bigint)
            AND coalesce(through_position, through_version) <= CAST({_ITS} -> 1 AS bigint)
        RETURNING id),
    traces AS (DELETE FROM details WHERE entry_id = ANY(ARRAY(SELECT id FROM removed)))
    SELECT id FROM removed""")
_LOCK_IDS = text(f"SELECT {READ} FROM entries WHERE id = ANY({_IDS}) ORDER BY id FOR UPDATE")
_LOCK_KEYS = text(f"""
    SELECT {READ} FROM entries WHERE id = ANY(ARRAY(
        SELECT (SELECT id FROM entries WHERE subscription = key ->> 0 AND context = key ->> 1
                AND aggregate = key ->> 2 AND tenant = key ->> 3 AND aggregate_id = key ->> 4)
        FROM jsonb_array_elements(CAST(:keys AS jsonb)) AS key))
    ORDER BY id FOR UPDATE""")
_SET_DETAILS = text("""
    INSERT INTO details SELECT CAST(key AS uuid), value FROM json_each_text(CAST(:rows AS json))
    ON CONFLICT (entry_id) DO UPDATE SET detail = excluded.detail WHERE details.detail <> excluded.detail""")
_CLEAR_DETAILS = text(f"DELETE FROM details WHERE entry_id = ANY({_IDS})")


async def lock(tx: Transaction, ids: Collection[str]) -> list[Entry]:
    return [entry_from(row) for row in await tx.rows(_LOCK_IDS, ids=as_json(list(ids)))] if ids else []


async def lock_keys(tx: Transaction, keys: Collection[Key]) -> dict[Key, Entry]:
    flat = [(name, ref.context, ref.aggregate, ref.tenant, ref.id) for name, ref in keys]
    found = map(entry_from, await tx.rows(_LOCK_KEYS, keys=as_json(flat))) if keys else ()
    return {entry.key: entry for entry in found}


async def insert(tx: Transaction, changes: Iterable[Change]) -> set[str]:
    """Store new entries, and return the ids of those whose key was free."""
    changes = sorted(changes, key=lambda change: change.entry.key)
    rows = as_json([all_fields(change.entry) for change in changes])
    inserted = set((await tx.run(_INSERT, rows=rows)).scalars().all())
    await _annotate(tx, [change for change in changes if change.entry.id in inserted])
    return inserted


async def save(tx: Transaction, changes: Sequence[Change]) -> None:
    """Store changes of entries that this transaction has locked. Of several to one entry, the last stands."""
    staying = [change for change in changes if change.ending is None]
    if staying:
        await tx.run(_UPDATE, rows=as_json({change.entry.id: all_fields(change.entry) for change in staying}))
        await _annotate(tx, staying)
    await remove(tx, [change for change in changes if change.ending is not None])


async def remove(tx: Transaction, changes: Sequence[Change]) -> set[str]:
    """Resolve entries, each only if it is at the revision read and nothing more has been held since."""
    if not changes:
        return set()
    expected = {c.entry.id: (c.entry.revision - 1, c.entry.through.rank) for c in changes}
    removed = set((await tx.run(_REMOVE, rows=as_json(expected))).scalars().all())
    await history.record(tx, [change for change in changes if change.entry.id in removed])
    return removed


async def advance(tx: Transaction, entries: Collection[Entry]) -> list[Entry]:
    """Store claims and schedules, each only at the revision read. Returns them with `through` as it is."""
    if not entries:
        return []
    rows = await tx.rows(_ADVANCE, rows=as_json({entry.id: turn_fields(entry) for entry in entries}))
    reach = {id: Point(version, position) for id, version, position in rows}
    return [
        entry if entry.through == through else replace(entry, through=through)
        for entry in entries
        if (through := reach.get(entry.id)) is not None
    ]


async def _annotate(tx: Transaction, changes: Sequence[Change]) -> None:
    details = {change.entry.id: change.detail for change in changes if change.detail is not None}
    if given := {id: detail for id, detail in details.items() if detail}:
        await tx.run(_SET_DETAILS, rows=as_json(given))
    if cleared := [id for id in details if id not in given]:
        await tx.run(_CLEAR_DETAILS, ids=as_json(cleared))
    await history.record(tx, changes)
