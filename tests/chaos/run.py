"""One run: load and faults together, then a calm in which everything must end."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import aiohttp

from tests.chaos import plant
from tests.chaos.checker import Violation, check
from tests.chaos.clients import Clients
from tests.chaos.cluster import cluster
from tests.chaos.faults import BEAT_SECONDS, Saboteur, schedule
from tests.chaos.journal import Journal
from tests.chaos.subscribers import Subscribers
from tests.support.node import TOKEN
from tests.support.postgres import sql

CALM_SECONDS = 90


@dataclass
class Result:
    figures: dict[str, int]
    violations: list[Violation]


def run(folder, entries, faults, seed, planted=False, say=print):
    journal, plan = Journal(), schedule(faults, Random(seed))
    with cluster(folder) as (postgres, members):
        if planted:
            sql(postgres.url(), plant.BUGS)
        random = Random(seed)
        # Two claims are seen only if their calls overlap.
        subscribers = Subscribers(journal, random, lambda id: planted and id.endswith(plant.CLAIMS_TWICE))
        figures = asyncio.run(_drive(postgres, members, subscribers, journal, entries, plan, random, say))
    parks = [ack for ack in journal.acks if ack.entry_id]
    figures = {
        "entries": len({ack.entry_id for ack in parks}),
        "parks acknowledged": len(parks),
        "holds acknowledged": len(journal.acks) - len(parks),
        "retries": len({call.retry_id for call in journal.calls}),
        "calls": len(journal.calls),
        "skips": len(journal.skips),
        **{f"faults: {kind}": count for kind, count in sorted(Counter(it.kind for it in plan).items())},
        **figures,
    }
    return Result(figures, check(journal))


async def _drive(postgres, members, subscribers, journal, entries, plan, random, say):
    saboteur = Saboteur(postgres, members, subscribers, say)
    headers, timeout = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.ClientTimeout(total=3)
    async with (
        subscribers.serving(),
        aiohttp.ClientSession(headers=headers, timeout=timeout) as session,
        asyncio.TaskGroup() as tasks,
    ):
        clients = Clients(session, [member.node.url for member in members], journal, random)
        await clients.subscribe(subscribers.urls)
        began, operating = time.monotonic(), tasks.create_task(clients.operate())
        consuming = tasks.create_task(clients.consume(entries, BEAT_SECONDS * len(plan)))
        await saboteur.run(plan)
        await consuming
        calm_began = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(CALM_SECONDS):
                while await clients.count():
                    await asyncio.sleep(0.2)
        ended = time.monotonic()
        operating.cancel()
        await clients.take_stock()
        saboteur.require_no_deaths()
    return {
        "requests repeated": clients.repeats,
        "seconds of load and faults": round(calm_began - began),
        "seconds more until empty": round(ended - calm_began),
    }
