from tests.support.api import QUICK
from tests.support.programs import free_port
from tests.support.subscriber import HANDLED, Gate, Reply, Subscriber, failed

ON_FAILURE = {"delay_ms": -1, "budget_ratio": 0}


def test_a_slow_call_is_hedged_and_history_shows_each_attempt(layby, name, subscriber):
    with Subscriber(Gate()) as slow:
        layby.subscribe(name, slow.url, subscriber.url, retry_spec=QUICK, hedging={"delay_ms": 100})
        entry = layby.park(name)
        layby.wait_resolved(entry["id"])
        [primary], [hedge] = slow.wait_for_calls(), subscriber.calls
    assert (primary.data["attempt"], hedge.data["attempt"]) == (0, 1)
    assert all(primary.data[field] == hedge.data[field] for field in ("retry_id", "deadline"))
    assert primary.headers["webhook-id"] != hedge.headers["webhook-id"]
    [retried] = layby.history(entry["id"], "retried")
    assert [(each["endpoint"], each["outcome"], each["won"]) for each in retried["attempts"]] == [
        (slow.url, "cancelled", False),
        (subscriber.url, "handled", True),
    ]
    assert retried["attempts"][0]["duration_ms"] >= 90


def test_hedges_wrap_round_the_endpoints(layby, name, subscriber):
    subscriber.script(Reply(500), Reply(502), HANDLED)
    hedging = ON_FAILURE | {"max_hedged_attempts": 2}
    layby.subscribe(name, f"{subscriber.url}/a", f"{subscriber.url}/b", retry_spec=QUICK, hedging=hedging)
    layby.wait_resolved(layby.park(name)["id"])
    assert [call.path for call in subscriber.calls] == ["/retry/a", "/retry/b", "/retry/a"]


def test_a_clear_failure_is_not_hedged(layby, name, subscriber):
    subscriber.answer = failed()
    layby.subscribe(name, subscriber.url, retry_spec=QUICK, hedging=ON_FAILURE)
    layby.wait_for(layby.park(name)["id"], state="scheduled", retries=1)
    assert len(subscriber.calls) == 1


def test_the_budget_keeps_an_outage_from_doubling_the_load(layby, name, subscriber, eventually):
    subscriber.answer = Reply(500)
    layby.subscribe(
        name, subscriber.url, retry_spec=QUICK | {"max_retries": 1}, hedging=ON_FAILURE, breaker=None
    )
    layby.park_many(name, 40)
    eventually(lambda: layby.count(name, state="exhausted") == 40)
    assert len(subscriber.calls) == 40 + 10


def test_moving_on_from_an_endpoint_that_refuses_the_connection_is_free(layby, name, subscriber, eventually):
    closed = f"http://127.0.0.1:{free_port()}/"
    layby.subscribe(name, closed, subscriber.url, retry_spec=QUICK, hedging=ON_FAILURE, breaker=None)
    layby.park_many(name, 40)
    eventually(lambda: layby.count(name) == 0)
    assert len(subscriber.calls) == 40
