"""Exactly once and in order, for effects in PostgreSQL."""

import inspect
from typing import Any, ClassVar

from layby_client.events import Event

# The upsert locks the aggregate's row until the transaction ends, so a second handler waits, then sees it.
_ADVANCE = """
INSERT INTO layby_applied AS applied (subscription, context, aggregate, tenant, id, point)
VALUES (%s, %s, %s, %s, %s, %s)
ON CONFLICT (subscription, context, aggregate, tenant, id)
DO UPDATE SET point = excluded.point WHERE applied.point < excluded.point
"""


class Guard:
    """Remembers each aggregate's last applied point, in the read model's own database.

    Call `admit` first in the handler's transaction, with a psycopg (2 or 3) or Django cursor, and apply
    the event only if it answers True. Run `Guard.SCHEMA` once beforehand.
    """

    SCHEMA: ClassVar[str] = """
        CREATE TABLE IF NOT EXISTS layby_applied (
            subscription text, context text, aggregate text, tenant text, id text, point bigint NOT NULL,
            PRIMARY KEY (subscription, context, aggregate, tenant, id)
        )
    """

    def __init__(self, subscription: str) -> None:
        self._subscription = subscription

    def admit(self, cursor: Any, event: Event[object]) -> bool:
        if inspect.isawaitable(cursor.execute(_ADVANCE, self._row(cursor, event))):
            raise RuntimeError("An async cursor needs admit_async")
        return _advanced(cursor)

    async def admit_async(self, cursor: Any, event: Event[object]) -> bool:
        await cursor.execute(_ADVANCE, self._row(cursor, event))
        return _advanced(cursor)

    def _row(self, cursor: Any, event: Event[object]) -> tuple[object, ...]:
        # Committed on its own, the point would make an event that then fails look applied.
        if cursor.connection.autocommit and cursor.connection.info.transaction_status == 0:
            raise RuntimeError("The guard must run inside the handler's transaction, not in autocommit")
        ref = event.ref
        return self._subscription, ref.context, ref.aggregate, ref.tenant, ref.id, event.point


def _advanced(cursor: Any) -> bool:
    if cursor.rowcount not in (0, 1):
        raise RuntimeError("The guard needs the row count at once, so it can't run in a pipeline")
    return bool(cursor.rowcount)
