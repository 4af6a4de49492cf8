import base64
import gzip
import itertools
import sys
import time
from datetime import datetime, timedelta

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.api import QUICK
from tests.support.subscriber import HANDLED, RESET, Gate, Reply, Subscriber, failed

NO_HEDGES = {"max_hedged_attempts": 0}
HANDLED_JSON = b'{"outcome": "handled"}'
GZIP = {"content-encoding": "gzip"}


def drip():
    for _ in range(600):
        yield b" "
        time.sleep(0.05)


def test_the_call_says_what_to_replay_and_is_signed(layby, name, subscriber):
    secret = layby.subscribe(name, subscriber.url)["secret"]
    layby.subscribe(name, subscriber.url, retry_spec=QUICK | {"claim_ttl_ms": 20_000})  # keeps the secret
    entry = layby.park(name, "订单", 5, metadata={"k": 1})
    [call] = subscriber.wait_for_calls()
    message = Webhook(secret).verify(call.body, call.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_" + base64.b64encode(bytes(32)).decode()).verify(call.body, call.headers)
    shared = "subscription ref partition from_version from_position through_version through_position metadata"
    expected = {field: entry[field] for field in shared.split()} | {"retries": 1, "attempt": 0}
    assert message["data"].items() >= (expected | {"entry_id": entry["id"]}).items()
    assert (message["type"], call.headers["content-type"]) == ("layby.retry", "application/json")
    allowed = datetime.fromisoformat(call.data["deadline"]) - datetime.fromisoformat(message["timestamp"])
    assert timedelta(seconds=15) < allowed <= timedelta(seconds=18)


@pytest.mark.parametrize(
    "answer, said",
    [
        pytest.param(Reply(200, b"<html>Log in</html>"), "not JSON", id="login page"),
        pytest.param(Reply(200), "200", id="empty"),
        pytest.param(Reply(204), "204", id="204"),
        pytest.param(Reply(202, HANDLED), "202", id="202"),
        pytest.param({"ok": True}, "outcome", id="catch-all"),
        pytest.param({"outcome": "done"}, "outcome", id="unknown outcome"),
        pytest.param(Reply(200, b"[" * 50_000), "200", id="deep nesting"),
        pytest.param(HANDLED | {"through_version": 2**63}, "through_version", id="huge point"),
        pytest.param(HANDLED | {"through_version": 4}, "version 4", id="before from"),
        pytest.param(HANDLED | {"through_position": 9}, "position", id="incomparable"),
        pytest.param(HANDLED | {"throughVersion": 4}, "version 4", id="camelCase"),
        pytest.param(HANDLED | {"data": {"through_version": 5}}, "data.through_version", id="nested point"),
        pytest.param(failed("a\0b\ud800"), "a\ufffdb\ufffd", id="unstorable reason"),
        pytest.param(failed("x" * 30_000), "[cut]", id="long reason"),
        pytest.param(Reply(500, itertools.repeat(b"x" * 2**20, 50)), "500", id="50 MB"),
        pytest.param(Reply(500, bytes(range(256))), "500", id="binary"),
        pytest.param(Reply(500, drip()), "", id="drips"),
        pytest.param(Reply(200, gzip.compress(HANDLED_JSON + b" " * 10**7), GZIP), "64", id="inflates"),
        pytest.param(Reply(200, HANDLED_JSON, GZIP), "", id="not gzip"),
        pytest.param(Gate(), "500", id="hangs"),
    ],
)
def test_anything_but_a_clear_answer_is_a_failed_retry_that_says_why(layby, name, subscriber, answer, said):
    subscriber.answer = answer
    waits = isinstance(answer, Gate) or getattr(getattr(answer, "body", None), "__name__", "") == "drip"
    spec = QUICK | {"max_retries": 1}
    layby.subscribe(
        name, subscriber.url, retry_spec=spec, hedging=NO_HEDGES, timeout_ms=500 if waits else 9000
    )
    entry = layby.wait_for(layby.park(name, version=5, reason="")["id"], state="exhausted", from_version=5)
    assert entry["reason"] and said in entry["reason"] and entry["reason"].isprintable()
    assert [item["outcome"] for item in layby.history(entry["id"], "retried")] == ["failed"]


@pytest.mark.parametrize(
    "answer",
    [
        {"outcome": "HANDLED"},
        HANDLED | {"through_version": None},
        HANDLED | {"throughput": 3},
        Reply(200, gzip.compress(HANDLED_JSON), GZIP),
    ],
    ids=["capitals", "null point", "a field of its own", "gzip"],
)
def test_handled_as_it_is_really_sent(layby, name, subscriber, answer):
    subscriber.answer = answer
    layby.subscribe(name, subscriber.url, retry_spec=QUICK)
    layby.wait_resolved(layby.park(name)["id"])


@pytest.mark.parametrize(
    "answer, state",
    [({"outcome": "expired"}, "expired"), (failed(recoverable="unrecoverable"), "unrecoverable")],
)
def test_the_subscriber_can_end_automatic_retries(layby, name, subscriber, answer, state):
    subscriber.answer = answer
    layby.subscribe(name, subscriber.url, retry_spec=QUICK)
    layby.wait_for(layby.park(name)["id"], state=state, next_attempt_at="never")
    assert len(subscriber.calls) == 1


@pytest.mark.parametrize(
    "answer", [Reply(403), Reply(302, headers={"location": "/login"}), RESET], ids=["403", "302", "reset"]
)
def test_a_broken_endpoint_uses_up_the_retries(layby, name, subscriber, answer):
    subscriber.answer = answer
    layby.subscribe(name, subscriber.url, retry_spec=QUICK | {"max_retries": 3, "claim_ttl_ms": 300})
    entry = layby.wait_for(layby.park(name)["id"], state="exhausted", retries=3)
    assert len(layby.history(entry["id"], "retried")) == 3
    assert {call.path for call in subscriber.calls} == {"/retry"}


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_ends_the_race_and_the_endpoint_is_left_alone(layby, name, subscriber, status):
    subscriber.answer = Reply(status, headers={"retry-after": "120"})
    with Subscriber() as other:
        layby.subscribe(name, subscriber.url, other.url, retry_spec=QUICK)
        entry = layby.wait_for(layby.park(name)["id"], state="scheduled", retries=1)
        assert str(status) in entry["reason"] and not other.calls
        layby.wait_resolved(layby.park(name, "o-2")["id"])
        assert (len(subscriber.calls), len(other.calls)) == (1, 1)


NODE_WHOSE_RESOLVER_KNOWS_NO_NAME = """
import socket, aiohttp
from layby.cli.main import main
async def resolve(*_, **__):
    raise socket.gaierror(socket.EAI_NONAME, "the mock knows no such name")
aiohttp.DefaultResolver.resolve = resolve
main()
"""


def test_a_name_that_does_not_resolve_uses_up_the_retries(start_node, subscriber):
    node = start_node(command=[sys.executable, "-c", NODE_WHOSE_RESOLVER_KNOWS_NO_NAME])
    endpoint = subscriber.url.replace("127.0.0.1", "localhost")
    node.subscribe("billing", endpoint, retry_spec=QUICK | {"max_retries": 3, "claim_ttl_ms": 300})
    entry = node.wait_for(node.park("billing")["id"], state="exhausted", retries=3)
    assert "the mock knows no such name" in entry["reason"]
    assert len(node.history(entry["id"], "retried")) == 3
