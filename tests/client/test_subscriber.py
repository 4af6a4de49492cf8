"""Carried events and pulling, against a real Layby."""

import asyncio
import json
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass
from datetime import date

import pytest

from layby_client import (
    JSON,
    AsyncLayby,
    AsyncSubscriber,
    Codec,
    Event,
    EventTooLarge,
    Gate,
    Layby,
    Receiver,
    Ref,
    Subscriber,
    Unauthorized,
    Worker,
)
from tests.client.support import ORDER, SECRET, events
from tests.support.node import environment

OTHER = Ref("order", "o-2")
SOON = {"min_backoff_ms": 0, "max_retries": 1}
NEVER = {"max_retries": 0}


class FailsLive:
    """A handler that fails on the test's own thread, and works on any other."""

    def __init__(self):
        self.live, self.retried = [], []

    def __call__(self, event):
        if threading.current_thread() is threading.main_thread():
            self.live.append(event)
            raise TimeoutError("tax service")
        self.retried.append(event)


def message(id, data=b"", ref=ORDER, **fields):
    return Event(ref, data, id=id, **fields)


def parking(client, name, handle=lambda event: 1 / 0, **options):
    """A subscriber that runs no retries."""
    return Subscriber(name, handle, layby=client, tries=1, concurrency=0, **{"retry_spec": SOON} | options)


def only_entry(client, name):
    [entry] = client.entries(subscription=name)
    return entry


@pytest.fixture
def drained(client, name, eventually):
    return lambda: eventually(lambda: client.count(subscription=name) == 0, 60)


def test_a_subscribers_token_is_all_it_takes(layby, client, name, drained):
    seen, mended = [], threading.Event()

    def handle(event):
        if event.data == "paid" and not mended.is_set():
            raise TimeoutError("tax service")
        seen.append(event.data)

    token = client.create_token(name, "subscriber", subscriptions=[name])["token"]
    spec = {"min_backoff_ms": 50, "max_backoff_ms": 50, "max_retries": 1000}
    with Layby(layby.url, token) as own, Subscriber(name, handle, layby=own, retry_spec=spec) as billing:
        log = [message(1, "paid"), message(2, "shipped"), message(3, "placed", OTHER), message(2, "shipped")]
        assert [billing.process(event) for event in log] == ["parked", "held", "handled", "held"]
        mended.set()
        drained()
        assert billing.process(message(4, "returned")) == "handled"
    assert seen == ["placed", "paid", "shipped", "returned"]


async def test_asyncio(layby, client, name):
    seen, done = [], asyncio.Event()

    async def handle(event):
        if asyncio.current_task() is consumer:
            raise TimeoutError("tax service")
        seen.append((event.ref.id, event.data))
        if len(seen) == 60:
            done.set()

    consumer = asyncio.current_task()
    log = [message(n, {"line": n // 20}, Ref("order", n % 20)) for n in range(60)]
    async with AsyncLayby(layby.url, layby.token) as own:
        billing = AsyncSubscriber(name, handle, layby=own, tries=1, retry_spec=SOON)
        assert await billing.process_batch(log) == ["parked"] * 20 + ["held"] * 40
        async with billing:
            await asyncio.wait_for(done.wait(), 60)
    assert client.count(subscription=name) == 0
    assert sorted(seen, key=lambda each: int(each[0])) == [
        (str(n), {"line": line}) for n in range(20) for line in range(3)
    ]


@dataclass
class Line:
    sku: str


LINES = Codec(lambda line: json.dumps(asdict(line)), lambda body: Line(**json.loads(body)))


@pytest.mark.parametrize(
    ("codec", "given", "expected"),
    [
        (None, [b"\xff\0", b"text", b"", "é\0\ud800", "", None, {1: (2.5, None)}, 0], None),
        (JSON, [b'{"a": 1}', "text", [1]], [{"a": 1}, "text", [1]]),
        (LINES, [Line("a"), b'{"sku": "b"}', None], [Line("a"), Line("b"), None]),
    ],
    ids=["by type", "json", "own"],
)
def test_the_handler_gets_the_same_value_live_and_on_a_retry(client, name, drained, codec, given, expected):
    expected = expected or [*given[:-2], {"1": [2.5, None]}, 0]
    handler = FailsLive()
    with Subscriber(name, handler, layby=client, codec=codec, tries=1, retry_spec=SOON) as billing:
        for n, data in enumerate(given):
            billing.process(message(n, data, Ref("order", n), headers={"tags": ("a",)}))
        drained()
    for got in handler.live, sorted(handler.retried, key=lambda event: event.id):
        assert [event.data for event in got] == expected
        assert all((event.version, event.headers) == (None, {"tags": ["a"]}) for event in got)


@pytest.mark.parametrize("as_strings", [False, True])
def test_events_with_points_keep_them(client, name, drained, as_strings):
    client.put_subscription(name, points_as_strings=as_strings)
    handler = FailsLive()
    log = [*events(5, 7), *(Event(OTHER, "x", position=n, partition=3) for n in (70, 95))]
    billing = Subscriber(name, handler, layby=client, tries=1, retry_spec=SOON, concurrency=1)
    billing.process_batch(log)
    assert {(e.carries, e.event_count) for e in client.entries(subscription=name)} == {("events", 2)}
    with billing:
        drained()
    assert sorted((event.ref.id, event.point) for event in handler.retried) == [
        (e.ref.id, e.point) for e in log
    ]


def test_a_retry_has_the_trace_and_the_metadata_of_its_park(client, name, drained):
    handler, trace = FailsLive(), f"00-{'a' * 32}-{'b' * 16}-01"
    with Subscriber(name, handler, layby=client, tries=1, retry_spec=SOON) as billing:
        billing.process(message(1, traceparent=trace, metadata={"topic": "orders"}))
        drained()
    assert [(event.traceparent, event.metadata) for event in handler.retried] == [
        (trace, {"topic": "orders"})
    ]


def test_what_is_stored_is_what_was_given_whatever_the_handler_did_to_it(client, name):
    parking(client, name, lambda event: event.data.pop("total") / 0).process(message(1, {"total": 3}))
    [stored] = client.events(only_entry(client, name).id)
    assert (stored.id, stored.payload.body, stored.state) == ("1", b'{"total":3}', "waiting")


@pytest.mark.parametrize("event", [message(1, {"on": date.min}), message(1, headers={"key": b"\xff"})])
def test_what_could_not_be_stored_is_refused_before_it_ever_has_to_be(client, name, event):
    seen = []
    with pytest.raises(TypeError, match="JSON"):
        parking(client, name, seen.append).process(event)
    assert not seen


def test_a_gate_without_a_codec_refuses_an_event_without_a_point(client, name):
    with pytest.raises(ValueError, match="Subscriber"):
        Gate(client, name, print).process(message(1))


def test_a_poison_message_is_parked_then_mended_or_dropped_and_erased(client, layby, name, drained):
    client.put_subscription(name, allow_edits=True)
    seen = []
    with Subscriber(name, seen.append, layby=client, codec=JSON, tries=1, retry_spec=NEVER) as billing:
        assert billing.process_batch([message(1, b"{"), message(2, b"{,"), message(3, b"3")])[0] == "parked"
        id = only_entry(client, name).id
        client.edit_event(id, 2, "2", note="a stray comma", headers={"by": "hand"})
        client.edit_event(id, 3, None, note="it was a deletion")
        client.skip(id, "event", version=1)
        drained()
    assert [(event.data, event.edited, event.headers) for event in seen] == [
        (2, True, {"by": "hand"}),
        (None, True, {}),
    ]
    assert [each.payload.body for each in client.events(id, state="dropped")] == [b"{"]
    assert [each.raw["original"]["body"] for each in client.events(id, from_point=2)] == ["{,", "3"]
    assert client.erase(subscription=name, aggregate_id="o-1") == {"erased": 1, "still_parked": 0}
    assert not list(client.resolved(subscription=name))


def test_asking_sees_anothers_park_and_uploads_only_what_is_held(client, layby, name):
    sent = []
    client._http.event_hooks["request"] = [lambda request: sent.append((request.url.path, request.content))]
    asking = parking(client, name, repr, ask=True)
    assert asking.process(message(1, "first")) == "handled" and not asking.nothing_parked
    with Layby(layby.url, layby.token) as another:
        parking(another, name).process(message(2))
    assert asking.process_batch([message(3, "behind"), message(4, "free", OTHER)]) == ["held", "handled"]
    assert [path for path, _ in sent] == ["/v1/holds/check", "/v1/holds/check", "/v1/holds"]
    assert [word for word in (b"first", b"behind", b"free") for _, body in sent if word in body] == [
        b"behind"
    ]


def test_a_loop_may_call_the_handler_itself_while_nothing_is_parked(
    client, layby, name, monkeypatch, eventually
):
    monkeypatch.setattr("layby_client.subscriber.CHECK_SECONDS", 0.05)
    tries = []
    with Subscriber(
        name, lambda e: tries.append(e) or 1 / 0, layby=client, pause=0, concurrency=0
    ) as billing:
        assert not billing.nothing_parked
        billing.load()
        assert billing.nothing_parked
        assert billing.process(message(1), failed=KeyError()) == "parked"
        assert len(tries) == 2 and not billing.nothing_parked
        client.skip(only_entry(client, name).id, "all")
        eventually(lambda: billing.nothing_parked)
        billing.assign()
        assert not billing.nothing_parked


def test_an_event_that_is_too_large_is_neither_parked_nor_held(client, layby, name):
    large, done = b"x" * (4 << 20) + b"x", []
    billing = parking(client, name, lambda event: 1 / (event.id != "bad"))
    with pytest.raises(EventTooLarge, match="4,194,305 bytes") as refusal:
        billing.process(message("bad", large))
    assert isinstance(refusal.value.__cause__, ZeroDivisionError) and client.count(subscription=name) == 0

    batch = [message("bad"), message("large", large), message("free", large, OTHER)]
    with pytest.raises(EventTooLarge):
        billing.process_batch(batch, done=lambda event, outcome: done.append((event.id, outcome)))
    assert dict(done) == {"bad": "parked", "free": "handled"}

    client.skip(id := only_entry(client, name).id, "all")
    layby.wait_resolved(id)
    assert billing.process(batch[1]) == "handled"


def test_the_largest_events_are_held_in_one_batch_and_come_back_to_a_receiver(client, name, drained):
    bodies, handler = [b"\x01" * (4 << 20), "é".encode() * (2 << 20), b"x" * (4 << 20)], FailsLive()
    parking(client, name).process_batch(message(n, body) for n, body in enumerate([b"", *bodies]))
    with Receiver(handle=handler, secret=SECRET).serve() as server:
        client.put_subscription(name, server.url, secret=SECRET, hedging={"delay_ms": -1})
        drained()
    assert [event.data for event in handler.retried] == [b"", *bodies]


def test_an_event_that_cannot_be_decoded_stays_out_of_the_log(client, name, eventually, caplog):
    with Subscriber(name, lambda event: None, layby=client, codec=JSON, retry_spec=SOON) as billing:
        assert billing.process(message("m-1", b"\xff card 4111-1111")) == "parked"
        eventually(lambda: "Replaying" in caplog.text)
    assert "UnicodeDecodeError" in caplog.text and "4111-1111" not in caplog.text


def test_a_full_store_makes_the_consumer_wait(client, name, eventually, caplog):
    client.put_subscription(name, max_event_bytes=2000)
    waits = []

    def make_room(seconds):
        waits.append(seconds)
        client.put_subscription(name)

    billing, ids = parking(client, name, wait=make_room), iter(range(10_000))
    eventually(lambda: billing.process(message(next(ids), b"x" * 1500)) and waits, 60, interval=0.2)
    assert only_entry(client, name).event_count == next(ids)
    assert "max_event_bytes" in caplog.text


def test_given_a_reader_a_worker_pulls_pointer_entries_too(client, layby, name, drained):
    Gate(client, name, lambda event: 1 / 0, tries=1, retry_spec=SOON).process_batch(events(2, 3))
    id, seen = only_entry(client, name).id, []
    with Worker(name, seen.append, layby=client):
        assert "no `read`" in layby.wait_for(id, state="exhausted")["reason"]
    with Worker(name, seen.append, layby=client, read=lambda replay: events(1, 2, 3, 4)):
        client.retry(id)
        drained()
    assert seen == events(2, 3)


def test_a_handler_that_exits_fails_its_event_and_not_the_worker(client, layby, name):
    parking(client, name).process_batch([message(1), message(2)])
    with Worker(name, lambda event: event.id == "2" and sys.exit(3), layby=client, concurrency=1):
        entry = layby.wait_for(only_entry(client, name).id, state="exhausted")
    assert (entry["from_version"], entry["reason"]) == (2, "SystemExit: 3")


def test_a_handler_may_outlast_its_claims_first_deadline(client, layby, name, drained):
    parking(client, name, retry_spec=SOON | {"claim_ttl_ms": 3000}).process(message(1))
    id = only_entry(client, name).id
    with Worker(name, lambda event: threading.Event().wait(3.5), layby=client):
        drained()
    assert [retry["outcome"] for retry in layby.history(id, "retried")] == ["handled"]


ALONE = """
import asyncio, sys, threading
from layby_client import AsyncWorker, Worker

stopping = threading.Event()

class Telling(Worker if sys.argv[1] == "blocking" else AsyncWorker):
    def stop(self):
        super().stop()
        stopping.set()

def handle(event):
    print(event.id, flush=True)
    stopping.wait(60)

if sys.argv[1] == "blocking":
    Telling(sys.argv[2], handle).run()
else:
    asyncio.run(Telling(sys.argv[2], lambda event: asyncio.to_thread(handle, event)).run())
"""


@pytest.mark.parametrize("kind", ["blocking", "asyncio"])
def test_alone_in_a_process_it_ends_on_sigterm_with_nothing_claimed(client, layby, name, spawn, kind):
    parking(client, name).process_batch([message(1), message(2)])
    env = environment(url=layby.url, token=layby.token)
    process = spawn(sys.executable, "-c", ALONE, kind, name, env=env, stdout=subprocess.PIPE, bufsize=0)
    assert process.stdout.readline() == b"1\n"
    process.terminate()
    assert (process.stdout.read(), process.wait(60)) == (b"", 0)
    entry = only_entry(client, name)
    assert (entry.from_version, entry.state) == (2, "requested")


def test_alone_it_raises_what_layby_refuses(layby, name):
    with Layby(layby.url, "wrong") as client, pytest.raises(Unauthorized):
        Worker(name, print, layby=client).run()
