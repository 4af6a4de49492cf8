import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.brokers.every_adapter import EveryAdapter
from tests.brokers.running import PATIENCE, recover, wait_parked
from tests.brokers.servers import RabbitMQ
from tests.brokers.sources import Queue
from tests.faults.wire import Wire
from tests.support.waiting import eventually

both_types = pytest.mark.parametrize("source", ["classic", "quorum"], indirect=True)


@pytest.fixture(scope="module")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def source(request, rabbitmq, name):
    return Queue(rabbitmq.url, name).create(getattr(request, "param", "quorum"))


@pytest.fixture
def broker_wire(rabbitmq):
    with Wire(rabbitmq.url) as wire:
        yield wire


@pytest.fixture
def subscribe(start, caplog):
    """Starts a consumer, and waits until it is active or in line."""

    def subscribe(*handle, **arguments):
        before = caplog.text.count("Subscribed")
        consumer = start(*handle, **arguments)
        eventually(lambda: caplog.text.count("Subscribed") > before, PATIENCE)
        return consumer

    caplog.set_level("INFO", "layby_client")
    return subscribe


class TestRabbitMQ(EveryAdapter):
    how_to, address = "rabbitmq.md", "amqp://localhost"


@both_types
@pytest.mark.parametrize("ask", [True, False])
def test_a_consumer_that_takes_over_late_holds_what_the_other_parked(
    source, handler, subscribe, layby, name, ask
):
    first = subscribe()
    subscribe(ask=ask)
    handler.failing = {b"a0"}
    source.publish([("a", b"a0")])
    wait_parked(layby, name, a=1)

    first.stop()
    source.publish([("a", b"a1"), ("b", b"b0")])
    wait_parked(layby, name, a=2)
    handler.wait_for(b"b0")
    recover(layby, name, handler)
    assert handler.handled == [b"b0", b"a0", b"a1"]


def test_a_consumer_that_is_under_way_holds_what_another_has_since_parked(
    source, handler, subscribe, layby, name
):
    subscribe()
    source.publish([("a", b"a0")])
    handler.wait_for(b"a0")
    layby.post(
        "/v1/entries",
        subscription=name,
        ref={"aggregate": "order", "id": "a"},
        reason="Elsewhere",
        event={"id": "m-1", "body": "a1"},
    )
    source.publish([("a", b"a2"), ("b", b"b0")])
    wait_parked(layby, name, a=2)
    handler.wait_for(b"b0")
    recover(layby, name, handler)
    assert handler.handled == [b"a0", b"b0", b"a1", b"a2"]


@both_types
def test_a_consumer_that_stops_hands_its_unacknowledged_messages_on_first(source, handler, subscribe):
    bodies = [b"%d" % n for n in range(300)]
    first = subscribe(lambda event: (time.sleep(0.05), handler(event)), prefetch=100)
    subscribe(prefetch=100)
    source.publish(("a", body) for body in bodies)
    handler.wait_for(b"1")
    first.stop()
    handler.wait_for(*bodies)
    assert list(dict.fromkeys(handler.handled)) == bodies


def lose_the_channel_after_the_park(source, handler, start, broker_wire, **properties):
    def handle(event):
        if not handler.events:
            broker_wire.cut()
        handler(event)

    handler.failing = {b"a0"}
    source.publish([("a", b"a0"), ("a", b"a1")], **properties)
    return start(handle, url=broker_wire.url)


@both_types
def test_a_channel_lost_between_the_park_and_the_ack(source, handler, start, broker_wire, layby, name):
    consumer = lose_the_channel_after_the_park(source, handler, start, broker_wire)
    eventually(lambda: layby.count(name) and source.remaining() == 2, PATIENCE)
    broker_wire.mend()
    source.publish([("a", b"a2")])
    wait_parked(layby, name, a=3)
    recover(layby, name, handler)
    consumer.stop()
    assert handler.handled == [b"a0", b"a1", b"a2"]
    eventually(lambda: source.remaining() == 0)


def test_with_no_id_a_redelivery_is_repeated_and_not_lost(source, handler, start, broker_wire, layby, name):
    lose_the_channel_after_the_park(source, handler, start, broker_wire, message_id=None)
    [entry] = eventually(lambda: source.remaining() == 2 and layby.entries(name), PATIENCE)
    broker_wire.mend()
    eventually(lambda: layby.entry(entry["id"])["event_count"] >= 3, PATIENCE)
    recover(layby, name, handler)
    handler.wait_for(b"a1")
    assert handler.handled in ([b"a0", b"a0", b"a1"], [b"a0", b"a1", b"a0", b"a1"])


@pytest.mark.parametrize("message_id", [None, ""])
def test_messages_with_no_id_that_are_alike_each_take_effect(source, handler, start, layby, name, message_id):
    handler.failing = {b"add one"}
    source.publish([("a", b"add one")] * 3, message_id=message_id)
    start()
    wait_parked(layby, name, a=3)
    recover(layby, name, handler)
    assert handler.handled == [b"add one"] * 3


def test_heartbeats_go_on_during_a_slow_handler(source, handler, start, caplog):
    def handle(event):
        if not handler.events:
            time.sleep(7)  # Without heartbeats, the broker would hang up within six seconds.
        handler(event)

    source.publish([("a", b"a0"), ("a", b"a1")])
    start(handle, url=f"{source.url}?heartbeat=2")
    handler.wait_for(b"a1")
    assert handler.handled == [b"a0", b"a1"]
    assert "Reconnecting" not in caplog.text


def test_a_queue_that_is_made_anew_is_consumed_again(source, handler, subscribe):
    subscribe()
    with source.connect() as connection:
        connection.channel().queue_delete(source.name)
    source.create().publish([("a", b"a0")])
    handler.wait_for(b"a0")


def test_a_queue_that_is_not_there_is_an_error(source, start):
    source.name += "-misspelt"
    error = start().error()
    assert isinstance(error, ChannelClosedByBroker) and source.name in error.reply_text


@both_types
def test_a_message_is_the_same_on_a_retry(source, handler, start, layby, name):
    headers = {
        "text": "köln\0",
        "bytes": b"\xff\x00",
        "numbers": [1, 2**62, 0.1, Decimal("12.50"), True, None],
        "time": datetime(2030, 1, 2, tzinfo=UTC),
        "table": {"$bytes": "not what it seems", b"\xff": {"deeper": []}},
    }
    properties = {"message_id": b"\xff", "content_type": "x/y", "timestamp": 5, "delivery_mode": 2}
    handler.failing = {b"\xff\x00", b""}
    source.publish([("a", b"\xff\x00"), ("b", b"")], headers=headers, **properties)
    start()
    wait_parked(layby, name, a=1, b=1)
    live = list(handler.events)
    assert {key: live[0].data.headers[key] for key in headers} == headers
    assert live[0].data.properties == properties

    recover(layby, name, handler)
    retried = sorted(handler.events[2:], key=lambda event: event.ref.id)
    assert [(each.ref, each.id, each.data) for each in retried] == [
        (each.ref, each.id, each.data) for each in live
    ]
    assert repr(retried[0].data.headers["numbers"][2:]) == repr(headers["numbers"][2:])
