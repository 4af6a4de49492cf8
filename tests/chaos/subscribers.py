"""The endpoints. Even at their best they are sometimes slow, stop short or fail."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import datetime
from zlib import crc32

from aiohttp import web

from tests.chaos.journal import Call, key_of, points_of
from tests.support.programs import free_port

UNITS = {"billing": "version", "shipping": "version", "search": "version", "audit": "position"}
MOODS = ("hang", "late", "reset", "unavailable", "throttle", "login page", "crash")
POISON = "poison"  # the reason of an event that no retry can get past


class Subscribers:
    def __init__(self, journal, random, slow):
        self._slow = slow
        self.moods = {}  # by subscription, while it misbehaves
        self._journal, self._random, self._port = journal, random, free_port()
        self.urls = [f"http://127.0.0.1:{self._port}/{replica}" for replica in "ab"]

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._take, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port, backlog=1_024).start()
        try:
            yield
        finally:
            await runner.cleanup()

    async def _take(self, request):
        try:
            data = (await request.json())["data"]
        except ConnectionError:  # its node was killed as it wrote
            return web.Response(status=400)
        deadline = datetime.fromisoformat(data["deadline"]).timestamp()
        call = Call(key_of(data), data["entry_id"], data["retry_id"], points_of(data), time.time(), deadline)
        self._journal.calls.append(call)
        try:
            return await self._answer(request, call)
        finally:
            call.ended = time.time()

    async def _answer(self, request, call):
        match self.moods.get(call.key[0]):
            case "hang":
                await asyncio.sleep(60)
            case "late":  # so that the answer and the deadline race
                await asyncio.sleep(call.deadline - time.time() + self._random.uniform(-0.05, 0.02))
            case "reset":
                if request.transport:
                    request.transport.abort()
                return web.Response()
            case "unavailable":
                return web.Response(status=503)
            case "throttle":
                return web.Response(status=429, headers={"Retry-After": "1"})
            case "login page":
                return web.Response(text="<h1>Sign in</h1>", content_type="text/html")
            case "crash":
                return web.json_response({"outcome": "handled"}, status=500)
        slow = self._slow(call.key[1]) or self._random.random() < 0.01
        await asyncio.sleep(0.8 if slow else self._random.uniform(0.02, 0.12))
        return web.json_response(self._handle(call))

    def _handle(self, call):
        unit = UNITS[call.key[0]]
        for point in call.asked:
            if crc32(f"{call.key[1]} {point}".encode()) % 500 == 0:
                return {"outcome": "failed", "reason": POISON, unit: point, "recoverable": "unrecoverable"}
            if self._random.random() < 0.03:
                return {"outcome": "failed", "reason": "TimeoutError: tax service", unit: point}
            call.confirmed = range(call.asked.start, point + 1)
            if self._random.random() < 0.1:  # as a lagging replica does
                return {"outcome": "handled", f"through_{unit}": point}
        return {"outcome": "handled"}
