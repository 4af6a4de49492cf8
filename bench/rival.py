"""pgqueuer at its best setting: `python -m bench.rival load|work|serve DATABASE_URL ARGUMENT`."""

import gc
import sys
from typing import Any

import aiohttp
import asyncpg
import msgspec
import uvicorn
import uvloop
from fastapi import FastAPI, Response
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from pydantic import BaseModel

from bench.load import park


class Failure(BaseModel):
    subscription: str
    ref: dict[str, Any]
    from_version: int
    reason: str


class Failures(BaseModel):
    entries: list[Failure]


def tune_the_garbage_collector():
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


async def enqueue(queries, payloads):
    return await queries.enqueue(["retry"] * len(payloads), payloads, [0] * len(payloads))


async def load(url, count):
    connection = await asyncpg.connect(url)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    for start in range(0, int(count), 1000):
        await enqueue(queries, [msgspec.json.encode(park(n)) for n in range(start, start + 1000)])
    await connection.execute("ANALYZE")


async def work(url, endpoint):
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(url))))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=128)) as session:

        @manager.entrypoint("retry")
        async def retry(job):
            async with session.post(endpoint, data=job.payload) as response:
                await response.read()

        tune_the_garbage_collector()
        await manager.run(batch_size=250, max_concurrent_tasks=500)


async def serve(url, port):
    queries = Queries(AsyncpgPoolDriver(await asyncpg.create_pool(url, min_size=10, max_size=10)))
    await queries.install()
    app = FastAPI()

    @app.post("/v1/entries")
    async def one(failure: Failure):
        return Response(msgspec.json.encode(await enqueue(queries, [failure.model_dump_json().encode()])))

    @app.post("/v1/entries/batch")
    async def many(failures: Failures):
        payloads = [failure.model_dump_json().encode() for failure in failures.entries]
        return Response(msgspec.json.encode(await enqueue(queries, payloads)))

    tune_the_garbage_collector()
    await uvicorn.Server(uvicorn.Config(app, port=int(port), log_level="warning", access_log=False)).serve()


if __name__ == "__main__":
    uvloop.run({"load": load, "work": work, "serve": serve}[sys.argv[1]](*sys.argv[2:]))
