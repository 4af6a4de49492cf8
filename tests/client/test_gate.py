"""The gate, against a real Layby."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from layby_client import AsyncGate, AsyncLayby, Event, Gate, Layby, Receiver, Ref, Unavailable, Unrecoverable
from tests.client.support import ORDER, SECRET, events

OTHER = Ref("order", "o-2")


class Handler:
    def __init__(self, *failing):
        self.failing, self.seen = set(failing), []

    def __call__(self, event):
        if event.data in self.failing:
            raise TimeoutError("tax service")
        self.seen.append(event.data)


def ranges(client, name):
    return [(e.ref.id, e.from_version, e.through_version) for e in client.entries(subscription=name)]


def resolve(client, layby, name):
    [entry] = client.entries(subscription=name)
    client.skip(entry.id, "all")
    layby.wait_resolved(entry.id)


@pytest.fixture
def requests(client):
    """The paths that the client posts to."""
    paths = []
    client._http.event_hooks["request"] = [lambda r: r.method == "POST" and paths.append(r.url.path)]
    return paths


def test_parks_a_failure_holds_what_follows_and_lets_others_flow(client, name, requests):
    handler = Handler("o-1 v2")
    gate = Gate(client, name, handler, pause=0)
    outcomes = [gate.process(event) for event in [*events(1, 2, 3), *events(1, 2, ref=OTHER)]]
    assert outcomes == ["handled", "parked", "held", "handled", "handled"]
    assert handler.seen == ["o-1 v1", "o-2 v1", "o-2 v2"]
    assert requests == ["/v1/entries", "/v1/holds"]
    [entry] = client.entries(subscription=name)
    assert (entry.from_version, entry.through_version, entry.reason) == (2, 3, "TimeoutError: tax service")
    assert "in __call__" in client.entry(entry.id).detail


def test_a_quick_try_that_works_parks_nothing(client, name, requests):
    divisors = iter([0, 0, 1])
    assert Gate(client, name, lambda event: 1 / next(divisors), pause=0).process(*events(1)) == "handled"
    assert not requests


def test_unrecoverable_is_tried_once_and_any_text_parks(client, name):
    tries = []

    def handle(event):
        tries.append(event)
        raise Unrecoverable("\0\ud800" + "x" * 9_000_000)

    event = Event(ORDER, None, position=70, partition=2, metadata={"topic": "orders"})
    assert Gate(client, name, handle).process(event) == "parked"
    [entry] = client.entries(subscription=name)
    assert (len(tries), entry.state, entry.metadata) == (1, "unrecoverable", {"topic": "orders"})
    assert (entry.partition, entry.from_position) == (2, 70)


def test_a_restarted_consumer_holds_what_is_parked_even_before_its_start(client, name):
    Gate(client, name, Handler("7 v2"), tries=1).process(*events(2, ref=Ref("order", 7)))
    handler = Handler()
    assert Gate(client, name, handler).process_batch(events(1, 2, 3, ref=Ref("order", 7))) == ["held"] * 3
    assert not handler.seen and ranges(client, name) == [("7", 2, 3)]


def test_load_learns_of_parks_and_forgets_resolves(client, layby, name, requests):
    gate = Gate(client, name, Handler())
    gate.load()
    layby.park(name)
    gate.load()
    assert gate.process(*events(2)) == "held"
    resolve(client, layby, name)
    gate.load()
    requests.clear()
    assert gate.process(*events(3)) == "handled" and not requests


def test_a_park_during_a_load_is_not_forgotten(client, name):
    gate = Gate(client, name, Handler("o-1 v1"), tries=1)
    list_refs = client.parked_refs

    def stale_list(subscription):
        client.parked_refs = list_refs
        listed = list_refs(subscription)
        gate.process(*events(1))
        return listed

    client.parked_refs = stale_list
    gate.load()
    assert gate.process(*events(2)) == "held"


def test_a_batch_shares_one_hold_and_copes_with_a_resolve_and_a_new_failure(client, layby, name, requests):
    handler = Handler("o-1 v1", "o-1 v5")
    gate = Gate(client, name, handler, tries=1)
    assert gate.process_batch(events(1, 2, 3)) == ["parked", "held", "held"]
    assert requests == ["/v1/entries", "/v1/holds"]
    resolve(client, layby, name)
    outcomes = gate.process_batch([*events(4, 5), *events(1, ref=OTHER), *events(6)])
    assert outcomes == ["handled", "parked", "handled", "held"]
    assert ranges(client, name) == [("o-1", 5, 6)]


def test_a_hold_that_races_the_resolve_is_replayed_too(client, layby, name):
    handler, outcomes = Handler("o-1 v1"), []
    gate = Gate(client, name, handler, tries=1)
    gate.process(*events(1))
    handler.failing.clear()

    def handle_and_hold(event):
        handler(event)
        if event.version == 1:
            outcomes.append(gate.process(*events(2)))

    [entry] = client.entries(subscription=name)
    with Receiver(lambda replay: events(1, 2), handle_and_hold, SECRET).serve() as server:
        client.put_subscription(name, server.url, secret=SECRET)
        client.retry(entry.id)
        layby.wait_resolved(entry.id)
    outcomes.append(gate.process(*events(3)))
    assert outcomes == ["held", "handled"] and handler.seen == ["o-1 v1", "o-1 v2", "o-1 v3"]


def test_while_layby_is_away_healthy_events_flow_and_parks_and_holds_wait(start_node, eventually, caplog):
    node, third = start_node(), Ref("order", "o-3")
    with Layby(node.url, node.token) as client, ThreadPoolExecutor() as pool:
        gate = Gate(client, "billing", Handler("o-1 v1", "o-2 v2"), tries=1)
        gate.process(*events(1))
        node.kill()
        try:
            assert gate.process_batch(events(1, 2, ref=third) + events(1, ref=OTHER)) == ["handled"] * 3
            waiting = [pool.submit(gate.process, *events(2, ref=ref)) for ref in (ORDER, OTHER)]
            eventually(lambda: "POST /v1/holds" in caplog.text and "POST /v1/entries" in caplog.text)
            with Layby(node.url, node.token, patience=0.2) as hasty, pytest.raises(Unavailable):
                hasty.hold("billing", events(2))
            with pytest.raises(Unavailable):
                client.count()
            assert not any(each.done() for each in waiting)
        finally:
            node.start()
        assert [each.result() for each in waiting] == ["held", "parked"]
        assert ranges(client, "billing") == [("o-1", 1, 2), ("o-2", 2, 2)]
        assert node.token not in caplog.text


async def test_async_gate_with_aggregates_in_parallel(layby, client, name):
    async def handle(event):
        await asyncio.sleep(0)
        assert event.version != 2

    async def consume(ref):
        return [await gate.process(event) for event in events(1, 2, 3, ref=ref)]

    async with AsyncLayby(layby.url, layby.token) as async_client:
        gate = AsyncGate(async_client, name, handle, pause=0)
        outcomes = await asyncio.gather(*(consume(Ref("order", n)) for n in range(10, 40)))
        with pytest.raises(TypeError, match="AsyncGate"):
            Gate(async_client, name, print)
    assert outcomes == [["handled", "parked", "held"]] * 30
    assert ranges(client, name) == [(str(n), 2, 3) for n in range(10, 40)]
