"""Each broker's adapter with nothing parked, against the same loop without Layby.

A loop drains a backlog of JSON messages over 200 aggregates, with the same client library and settings.
The bare one only calls the handler and acknowledges: in batches on Kafka and RabbitMQ, and each message on
JetStream. There are three handlers. One parses the message and inserts a row in PostgreSQL, in a transaction
of its own. One does that without waiting for the disk: about the least that a real one does. One only parses,
and so shows the adapter's fixed cost.
"""

import asyncio
import json
import statistics
import threading
import time
import uuid
from functools import partial
from queue import SimpleQueue

import confluent_kafka
import nats
import psycopg

from bench.figures import report
from tests.brokers.servers import Kafka, Nats, RabbitMQ
from tests.brokers.sources import Queue, Stream, Topic

MESSAGES, AGGREGATES, BATCH = 20_000, 200, 500


def kafka(rig, size=MESSAGES):
    """The Kafka adapter against a bare loop. It needs `make .tools/kafka`."""
    _compare(rig, size, Kafka, Topic, _bare_kafka, _adapter)


def rabbitmq(rig, size=MESSAGES):
    """The RabbitMQ adapter against a bare loop."""
    _compare(rig, size, RabbitMQ, Queue, _bare_rabbitmq, _adapter)


def jetstream(rig, size=MESSAGES):
    """The JetStream adapter against a bare loop."""
    _compare(rig, size, Nats, Stream, _bare_jetstream, _async_adapter)


def _compare(rig, size, broker, kind, bare, adapter):
    with (
        broker() as server,
        rig.database() as url,
        rig.node(url) as node,
        rig.database() as shop,
        psycopg.connect(shop, autocommit=True) as connection,
    ):

        def insert(body):
            payment = json.loads(body)
            connection.execute("INSERT INTO payments VALUES (%(order)s, %(amount)s, %(note)s)", payment)

        def rates(work, count=size):
            """Of all rounds together: a median would hide a garbage collection that only some have."""
            loops = partial(adapter, layby=(node.url, node.token)), bare
            rounds = [
                [_rate(count, kind, server.url, loop, work) for loop in loops] for _ in range(rig.rounds)
            ]
            return [statistics.harmonic_mean(each) for each in zip(*rounds, strict=True)]

        connection.execute("CREATE TABLE payments (order_id text, amount int, note text)")
        report(
            f"{broker.__name__}, a row inserted for each message; the bare loop", *rates(insert, size // 4)
        )
        connection.execute("SET synchronous_commit = off")
        report("  the same, not waiting for the disk", *rates(insert))
        with_layby, without = rates(json.loads)
        report("  each message only parsed", with_layby, without)
        report("  so the adapter adds to each message", 1e6 / with_layby - 1e6 / without, unit="µs")


def _rate(size, kind, url, loop, work):
    """Messages a second, by the handler's calls. The first tenth are untimed: the loop is starting."""
    source, stop, times = kind(url, f"bench-{uuid.uuid4().hex}").create(), threading.Event(), []
    payments = ({"order": f"o-{n % AGGREGATES}", "amount": n, "note": "x" * 200} for n in range(size))
    source.publish((payment["order"], json.dumps(payment).encode()) for payment in payments)

    def handle(body):
        work(body)
        times.append(time.perf_counter())
        if len(times) == size:
            stop.set()

    loop(source, handle, stop)
    first, last = size // 10, size - 1
    return (last - first) / (times[last] - times[first])


def _adapter(source, handle, stop, layby):
    source.consume(lambda event: handle(source.body(event.data)), stop, layby)


def _async_adapter(source, handle, stop, layby):
    async def handle_event(event):
        handle(event.data.body)

    source.consume(handle_event, stop, layby)


def _bare_kafka(source, handle, stop):
    settings = {"group.id": source.name, "auto.offset.reset": "earliest", "enable.auto.offset.store": False}
    with confluent_kafka.Consumer(source.config | source.QUICK | settings) as consumer:
        consumer.subscribe([source.name])
        while not stop.is_set():
            last = {}
            for message in consumer.consume(BATCH, 0.01):
                handle(message.value())
                last[message.partition()] = message
            for message in last.values():
                consumer.store_offsets(message)


def _bare_rabbitmq(source, handle, stop):
    with source.connect() as connection:
        channel, arrivals = connection.channel(), SimpleQueue()
        channel.basic_qos(prefetch_count=2 * BATCH)
        channel.basic_consume(source.name, lambda _, delivery, __, body: arrivals.put((delivery, body)))
        while not stop.is_set():
            delivery, body = arrivals.get()
            handle(body)
            if delivery.delivery_tag % BATCH == 0:
                channel.basic_ack(delivery.delivery_tag, multiple=True)


def _bare_jetstream(source, handle, stop):
    async def receive(message):
        handle(message.data)
        await message.ack()

    async def main():
        async with await nats.connect(source.url) as client:
            subject = f"{source.name}.*"
            await client.jetstream().subscribe(subject, durable=source.name, cb=receive, manual_ack=True)
            await asyncio.to_thread(stop.wait)

    asyncio.run(main())
