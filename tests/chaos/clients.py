"""Consumers that park and hold, and an operator. Each tries node after node until one answers."""

import asyncio

import aiohttp

from tests.chaos.journal import Ack, Skip, key_of, points_of
from tests.chaos.subscribers import POISON, UNITS

GROUP = 50  # aggregates that a consumer deals with together
MOST_GROUPS_AT_ONCE = 32
PATIENCE_SECONDS = 120
POLICY = {
    "retry_spec": {"max_retries": 1_000, "min_backoff_ms": 50, "max_backoff_ms": 500, "claim_ttl_ms": 3_000},
    "hedging": {"delay_ms": 400},
    "breaker": {"cooldown_ms": 200, "max_cooldown_ms": 1_000},
    "timeout_ms": 2_000,
    "max_in_flight": 128,
}


class Clients:
    def __init__(self, session, urls, journal, random):
        self.repeats = 0  # requests that were refused or went unanswered
        self._session, self._urls, self._journal, self._random = session, urls, journal, random
        self._asked_to_skip = {}

    async def subscribe(self, endpoints):
        for name in UNITS:
            limit = {"rate_per_second": 1_000} if name == "search" else {}
            await self._send("PUT", f"/v1/subscriptions/{name}", POLICY | limit | {"endpoints": endpoints})

    async def consume(self, aggregates, seconds):
        """Park that many aggregates, evenly over that long."""
        room = asyncio.Semaphore(MOST_GROUPS_AT_ONCE)
        loop = asyncio.get_running_loop()
        began = loop.time()
        async with asyncio.TaskGroup() as tasks:
            for first in range(0, aggregates, GROUP):
                await asyncio.sleep(began + seconds * first / aggregates - loop.time())
                await room.acquire()
                group = range(aggregates)[first : first + GROUP]
                task = tasks.create_task(self._follow(self._random.choice(list(UNITS)), group))
                task.add_done_callback(lambda _: room.release())

    async def operate(self):
        """Skip what is poisoned. The mark outlives a skipped event, so retry what then fails otherwise."""
        while True:
            for entry in await self._list("/v1/entries?state=unrecoverable"):
                path, seen = f"/v1/entries/{entry['id']}", {"If-Match": f'"{entry["revision"]}"'}
                if entry["reason"] == POISON:
                    self._asked_to_skip[entry["id"]] = key_of(entry)
                    scope = self._random.choice(["event", "all"])
                    await self._send("POST", f"{path}/skip", {"scope": scope}, seen, allow=(404, 412))
                else:
                    await self._send("POST", f"{path}/retry", None, seen, allow=(404, 412))
            await asyncio.sleep(1)

    async def count(self):
        return (await self._send("GET", "/v1/entries/count"))["count"]

    async def take_stock(self):
        for entry in await self._list("/v1/entries?"):
            self._journal.remaining[entry["id"]] = key_of(entry), points_of(entry)
        for id, key in self._asked_to_skip.items():
            history = await self._list(f"/v1/entries/{id}/history?")
            self._journal.skips += [
                Skip(key, id, points_of(item["dropped"])) for item in history if item["kind"] == "skipped"
            ]

    async def _follow(self, name, numbers):
        """Each aggregate fails at its first event. Later ones come while its retry may be running."""
        next_points = dict.fromkeys(numbers, 2)
        await self._park(name, [(number, 1) for number in numbers])
        for _ in range(3):
            await asyncio.sleep(self._random.uniform(0, 0.2))
            events = [event for event in next_points.items() if self._random.random() < 0.5]
            next_points |= {number: point + 1 for number, point in events}
            not_held = await self._hold(name, events)
            await self._park(name, [event for event in not_held if self._random.random() < 0.1])

    async def _park(self, name, events):
        bodies = [
            {"subscription": name, "reason": "Boom", f"from_{UNITS[name]}": point, **_place(number)}
            for number, point in events
        ]
        ids = [(await self._send("POST", "/v1/entries", body))["entry"]["id"] for body in bodies[:1]]
        if bodies[1:]:
            batch = await self._send("POST", "/v1/entries/batch", {"entries": bodies[1:]})
            ids += [result["id"] for result in batch["results"]]
        for (number, point), id in zip(events, ids, strict=True):
            self._journal.acks.append(Ack((name, f"o-{number}"), point, id))

    async def _hold(self, name, events):
        """Returns those not held, which are the consumer's own to handle."""
        body = {"subscription": name, "events": [{UNITS[name]: point, **_place(n)} for n, point in events]}
        results = list(zip(events, (await self._send("POST", "/v1/holds", body))["results"], strict=True))
        self._journal.acks += [Ack((name, f"o-{n}"), point) for (n, point), it in results if it["held"]]
        return [event for event, it in results if not it["held"]]

    async def _list(self, path):
        page = await self._send("GET", f"{path}&limit=1000")
        items = page["items"]
        while page["next_cursor"]:
            page = await self._send("GET", f"{path}&limit=1000&cursor={page['next_cursor']}")
            items += page["items"]
        return items

    async def _send(self, method, path, body=None, headers=None, allow=()):
        """Any answer but a success, a 503 or one of `allow` ends the run."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                url = self._random.choice(self._urls) + path
                try:
                    async with self._session.request(method, url, json=body, headers=headers) as response:
                        if response.ok or response.status in allow:
                            return await response.json()
                        assert response.status == 503, f"{method} {path}: {await response.text()}"
                except (aiohttp.ClientError, TimeoutError):
                    pass
                self.repeats += 1
                await asyncio.sleep(0.1)


def _place(number):
    return {"ref": {"aggregate": "order", "id": f"o-{number}"}, "partition": number % 16}
