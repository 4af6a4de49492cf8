"""Carries bulk operations forward. Any owner may take the next step of any of them."""

import asyncio
from contextlib import suppress

from layby.domain.errors import Unavailable
from layby.store import bulk_steps, bulks
from layby.store.database import Database
from layby.store.hints import Hints

IDLE_SECONDS = 2.0
WAITING_SECONDS = 0.1


class BulkWorker:
    def __init__(self, database: Database, hints: Hints) -> None:
        self.wake = asyncio.Event()
        self._database = database
        self._hints = hints

    async def run(self) -> None:
        while True:
            self.wake.clear()
            pause = IDLE_SECONDS
            with suppress(Unavailable):
                async with self._database.transaction() as tx:
                    busy = await bulks.busy_ids(tx)
                for id in busy:
                    pause = min(pause, 0 if await self._step(id) else WAITING_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wake.wait(), pause)

    async def _step(self, id: str) -> bool:
        """True if it got through a whole batch, so that more is likely ready."""
        async with self._database.transaction() as tx:
            if (before := await bulks.take(tx, id)) is None:
                return False
            after = await bulk_steps.step(tx, before)
        released = (
            after.progress.done + after.progress.waiting - before.progress.done - before.progress.waiting
        )
        if released:
            for name in after.subscriptions:
                self._hints.give(name)
        return released >= bulk_steps.BATCH
