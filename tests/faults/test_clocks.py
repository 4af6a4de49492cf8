"""Only PostgreSQL's clock counts."""

import time
from datetime import datetime
from email.utils import parsedate_to_datetime

import pytest

from tests.faults.clock import Clock
from tests.faults.watching import calls_by_entry, shards, wait_for_spread, wait_until_empty
from tests.support.api import QUICK
from tests.support.subscriber import Gate

SKEW = 600
ROUGHLY = 60  # seconds


def ahead(moment):
    """By how many seconds. PostgreSQL runs here, on the test's own clock."""
    return pytest.approx(datetime.fromisoformat(moment).timestamp() - time.time(), abs=ROUGHLY)


def skew_of(node):
    date = parsedate_to_datetime(node.http.get("/healthz").headers["date"])
    return ahead(date.isoformat())


def test_schedules_claims_and_leases_follow_the_databases_clock(start_node, tmp_path, subscriber, name):
    clocks = [Clock(tmp_path / "fast", SKEW), Clock(tmp_path / "slow", -SKEW)]
    nodes = fast, slow = [start_node(wait=False, **clock.environment) for clock in clocks]
    spread = wait_for_spread(fast.wait_ready(), [fast, slow.wait_ready()])
    assert (skew_of(fast), skew_of(slow)) == (SKEW, -SKEW)
    assert all(ahead(node["expires_at"]) == 0 for node in fast.items("/v1/nodes"))
    subscriber.answer = gate = Gate()
    fast.subscribe(name, subscriber.url, retry_spec=QUICK, hedging={"max_hedged_attempts": 0})

    # Five minutes is already past by one node's clock, and a failure tomorrow is taken as now.
    tomorrow = int(time.time() + 86_400) * 1_000
    later = {"failed_at": tomorrow, "retry_spec": {"min_backoff_ms": 300_000}}
    for partition in range(16):
        parked = nodes[partition % 2].park(f"{name}-later", f"o-{partition}", partition=partition, **later)
        assert ahead(parked["failed_at"]) == 0
    fast.subscribe(f"{name}-later", subscriber.url)
    ids = slow.park_many(name, 40)

    for call in subscriber.wait_for_calls(40):
        assert int(call.headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=ROUGHLY)
        assert ahead(call.data["deadline"]) == 30
    assert [node.count(name, state="retrying") for node in nodes] == [40, 40]
    gate.open()
    wait_until_empty(fast, name)

    for entry in fast.entries(f"{name}-later"):
        assert ahead(fast.wait_for(entry["id"], state="scheduled")["next_attempt_at"]) == 300
    assert calls_by_entry(subscriber) == dict.fromkeys(ids, 1)
    assert shards(fast) == spread


def test_a_node_whose_clock_is_set_back_keeps_scanning(start_node, tmp_path, subscriber, name, eventually):
    clock = Clock(tmp_path / "clock")
    node = start_node(**clock.environment)
    # Too far ahead for the scan that follows the park, so only the periodic one can find it.
    node.subscribe(name, subscriber.url, retry_spec={"min_backoff_ms": 2_000})

    clock.set(-SKEW)
    eventually(lambda: skew_of(node) == -SKEW)

    node.wait_resolved(node.park(name)["id"], timeout=30)
