"""Bulk operations."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psycopg
import pytest

from tests.support.api import QUICK, park_body, problem
from tests.support.subscriber import HANDLED, Gate, failed
from tests.support.waiting import eventually

NO_HEDGES = {"max_hedged_attempts": 0}


def start(node, name, action="retry", where=None, **fields):
    return node.post("/v1/bulk", action=action, filter={"subscription": name, **(where or {})}, **fields)


def once(node, bulk, timeout=30, **fields):
    """The operation, once it has those values."""

    def matches():
        now = node.get(f"/v1/bulk/{bulk['id']}")
        assert {field: now[field] for field in fields} == fields, now
        return now

    return eventually(matches, timeout)


def test_a_dry_run_counts_and_samples_and_changes_nothing(layby, name):
    layby.park_many(name, 30)
    layby.park(name, "other", reason="KeyError: 'vat'")
    preview = start(layby, name, where={"q": "tax"}, dry_run=True)
    assert preview["total"] == 30 and len(preview["sample"]) == 10
    assert layby.count(name, state="requested") == 0
    assert name not in str(layby.items("/v1/bulk"))

    layby.park(name, "late")
    skip = {"action": "skip", "scope": "all", "note": "why", "filter": {"subscription": name, "q": "tax"}}
    assert "31 entries match" in problem(layby.http.post("/v1/bulk", json=skip | {"max_total": 30}), 409)
    assert name not in str(layby.items("/v1/bulk"))
    assert layby.post("/v1/bulk", **skip | {"filter": {}, "dry_run": True})["total"] >= 32

    previewed = {"q": "tax", "parked_until": preview["at"]}
    assert start(layby, name, where=previewed, dry_run=True)["at"] == preview["at"]
    assert start(layby, name, "mark", previewed, recoverable="recoverable", max_total=30)["total"] == 30
    assert layby.count(name, parked_since=preview["at"]) == 1


def test_no_matches_finishes_and_one_failure_in_a_thousand_stops_nothing(layby, name, subscriber):
    layby.subscribe(name, subscriber.url, hedging=NO_HEDGES)
    assert start(layby, name).items() >= {"state": "finished", "total": 0}.items()

    subscriber.answer = lambda call: failed() if call.data["ref"]["id"] == "o-500" else HANDLED
    layby.park_many(name, 1000)
    once(layby, start(layby, name), state="finished", total=1000, done=1000, resolved=999, failed=1)
    assert len(subscriber.calls) == 1000
    assert [entry["ref"]["id"] for entry in layby.entries(name)] == ["o-500"]


def test_it_goes_on_after_a_kill_with_every_entry_accounted_for(start_node, subscriber):
    node = start_node(lease_ttl_ms=2000)
    node.subscribe("billing", subscriber.url, retry_spec={"claim_ttl_ms": 3000}, hedging=NO_HEDGES)
    ids = node.park_many("billing", 3500)
    subscriber.script(*[HANDLED] * 300, *[Gate()] * 64)
    bulk = start(node, "billing")
    subscriber.wait_for_calls(364)
    now = node.get(f"/v1/bulk/{bulk['id']}")
    assert now["done"] + now["waiting"] < 3500, "some are not yet released"

    node.restart()
    once(node, bulk, timeout=120, state="finished", total=3500, resolved=3500, failed=0, waiting=0)
    assert {call.data["entry_id"] for call in subscriber.calls} == set(ids)
    assert len(subscriber.calls) <= 3500 + 64 + 300
    assert all(len(node.history(id, "requested")) == 1 for id in ids[::250])


def test_a_bulk_a_manual_and_a_scheduled_retry_never_overlap(layby, name, subscriber):
    subscriber.answer = gate = Gate(failed())
    layby.subscribe(name, subscriber.url, retry_spec=QUICK, hedging=NO_HEDGES)
    ids = layby.park_many(name, 20)
    with ThreadPoolExecutor(4) as pool:
        bulk = pool.submit(start, layby, name)
        list(pool.map(lambda id: layby.post(f"/v1/entries/{id}/retry"), ids))
    once(layby, bulk.result(), waiting=20)
    subscriber.wait_for_calls(20)
    layby.park(name, "last")  # when this is called, the owner has been past all the others
    subscriber.wait_for_calls(21)
    assert set(Counter(call.data["entry_id"] for call in subscriber.calls).values()) == {1}

    gate.open()
    once(layby, bulk.result(), state="finished", failed=20)
    for id in ids:  # an answer is recorded only under its own claim, so none was overwritten
        called = [call.data["retry_id"] for call in subscriber.calls if call.data["entry_id"] == id]
        assert called[0] == layby.history(id, "retried")[0]["retry_id"]


def test_it_acts_only_on_what_matched_and_explains_what_it_passes_over(layby, name, subscriber):
    layby.subscribe(name, subscriber.url)
    ids = layby.park_many(name, 5)
    layby.park(name, "gone", reason="UNRECOVERABLE: compacted")
    bulk = start(layby, name, note="tax is back")
    layby.park(name, "late")
    [(why, count)] = once(layby, bulk, state="finished", resolved=5, passed_over=1)["explanations"].items()
    assert "no longer retains" in why and count == 1
    assert [entry["ref"]["id"] for entry in layby.entries(name)] == ["gone", "late"]
    [asked] = layby.history(ids[0], "requested")
    assert (asked["actor"], asked["note"], asked["bulk_id"]) == ("admin", "tax is back", bulk["id"])


@pytest.mark.parametrize(
    "body, named",
    [
        ({"action": "skip", "note": "why"}, "scope"),
        ({"action": "skip", "scope": "all"}, "note"),
        ({"action": "skip", "scope": "all", "note": "  "}, "note"),
        ({"action": "skip", "scope": "all", "note": "why", "canary": 5}, "canary"),
        ({"action": "mark"}, "recoverable"),
        ({"action": "retry", "rate_per_second": 0}, "rate_per_second"),
        ({"action": "retry", "filter": {"subscripton": "typo"}}, "subscripton"),
        ({"action": "retry", "filter": None}, "filter"),
        *(
            ({"action": "SKIP", "scope": "all", "note": "why", "dry_run": True, "filter": {key: empty}}, key)
            for key, empty in {"aggregate_id": None, "parkedUntil": None, "q": "", "state": []}.items()
        ),
    ],
)
def test_an_unclear_order_is_refused(layby, name, body, named):
    response = layby.http.post("/v1/bulk", json={"filter": {"subscription": name}} | body)
    assert named in problem(response, 422)


def test_a_skip_passes_over_an_entry_that_moved_since_it_matched(layby, name):
    first, moved = [layby.park(name, id, 5)["id"] for id in ("first", "moved")]
    with psycopg.connect(layby.database_url) as database:  # holds the operation up at its first entry
        database.execute("SELECT FROM entries WHERE id = %s FOR KEY SHARE", [first])
        bulk = start(layby, name, "skip", scope="all", note="poison", rate_per_second=1)
        layby.park(name, "moved", 3)
    assert "moved" in str(once(layby, bulk, state="finished", resolved=1, passed_over=1)["explanations"])
    assert layby.entry(moved)["from_version"] == 3


def test_a_skip_withdrawn_while_it_waited_is_not_counted_as_applied(layby, name, subscriber):
    subscriber.script(gate := Gate(failed(version=7)))
    layby.subscribe(name, subscriber.url, retry_spec=QUICK, hedging=NO_HEDGES)
    entry = layby.park(name, version=5)
    subscriber.wait_for_calls()
    bulk = start(layby, name, "skip", scope="all", note="poison")
    once(layby, bulk, waiting=1)
    gate.open()
    assert "withdrawn" in str(once(layby, bulk, state="finished", applied=0, passed_over=1)["explanations"])
    assert layby.entry(entry["id"])["from_version"] == 7


def test_an_event_skip_finishes_while_the_subscription_is_paused(layby, name, subscriber):
    layby.subscribe(name, subscriber.url)
    layby.post(f"/v1/subscriptions/{name}/pause")
    layby.park_many(name, 3, version=5)
    layby.hold(name, "o-0", 8)
    bulk = start(layby, name, "skip", scope="event", note="poison")
    once(layby, bulk, state="finished", resolved=2, applied=1)
    assert [(entry["from_version"], entry["request"]) for entry in layby.entries(name)] == [(6, "retry")]


def test_mark_and_spec(layby, name):
    layby.subscribe(name, retry_spec={"min_backoff_ms": 777})
    layby.park_many(name, 3)
    once(layby, start(layby, name, "mark", recoverable="unrecoverable"), state="finished", applied=3)
    once(layby, start(layby, name, "retry_spec", retry_spec={"max_retries": 99}), state="finished")
    for entry in layby.entries(name):
        assert entry["state"] == "unrecoverable"
        assert (entry["retry_spec"]["max_retries"], entry["retry_spec"]["min_backoff_ms"]) == (99, 777)
    once(layby, start(layby, name, "retry_spec", retry_spec=None), state="finished")
    assert [entry["retry_spec"] for entry in layby.entries(name)] == [None] * 3


@pytest.mark.parametrize("working, most_tried", [(0, 5), (5, 25)])
def test_a_canary_stops_at_the_step_that_fails(layby, name, subscriber, working, most_tried):
    subscriber.script(*[HANDLED] * working)
    subscriber.answer = failed()
    layby.subscribe(name, subscriber.url)
    layby.park_many(name, 200)
    stopped = once(layby, start(layby, name, canary=5), state="stopped", waiting=0)
    assert "canary" in stopped["why"] and stopped["resolved"] == working
    assert stopped["done"] == len(subscriber.calls) <= most_tried
    assert layby.count(name, state="requested") == 0


def test_a_canary_waits_for_its_step_and_widens_if_no_more_than_half_fails(layby, name, subscriber):
    subscriber.script(failed(), failed(), HANDLED, gate := Gate())
    layby.subscribe(name, subscriber.url, hedging=NO_HEDGES)
    layby.park_many(name, 100)
    bulk = start(layby, name, canary=4)
    once(layby, bulk, done=3, waiting=1)
    assert len(subscriber.calls) == 4
    gate.open()
    once(layby, bulk, state="finished", resolved=98, failed=2)


def test_the_rate_is_kept(layby, name, subscriber):
    layby.subscribe(name, subscriber.url)
    layby.park_many(name, 50)
    done = once(layby, start(layby, name, rate_per_second=20), state="finished", resolved=50)
    took = datetime.fromisoformat(done["ended_at"]) - datetime.fromisoformat(done["created_at"])
    assert took.total_seconds() >= (50 - 20) / 20  # the first second's worth goes at once


def test_a_stalled_subscription_builds_no_backlog_and_holds_up_no_other(layby, name, subscriber):
    stalled, working = f"{name}-a", f"{name}-b"
    layby.subscribe(working, subscriber.url)
    for subscription, count in (stalled, 500), (working, 5):
        entries = [park_body(subscription, f"o-{n}", reason=name) for n in range(count)]
        layby.post("/v1/entries/batch", entries=entries)
    bulk = layby.post("/v1/bulk", action="retry", filter={"q": name}, rate_per_second=50)
    waiting = once(layby, bulk, state="running", resolved=5)
    assert stalled in waiting["why"] and waiting["waiting"] <= 100
    layby.post(f"/v1/bulk/{bulk['id']}/cancel")


def test_cancelling_withdraws_its_own_requests_and_no_others(layby, name, subscriber):
    layby.subscribe(name, subscriber.url)
    layby.post(f"/v1/subscriptions/{name}/pause")
    asked, other, *_ = layby.park_many(name, 50)
    layby.post(f"/v1/entries/{asked}/retry")
    bulk = start(layby, name)
    once(layby, bulk, waiting=50)

    cancelled = layby.post(f"/v1/bulk/{bulk['id']}/cancel")
    assert (cancelled["state"], cancelled["why"]) == ("cancelled", "Cancelled by admin.")
    assert [entry["id"] for entry in layby.entries(name, state="requested")] == [asked]
    assert layby.history(other)[-1].items() >= {"kind": "withdrawn", "bulk_id": bulk["id"]}.items()

    layby.post(f"/v1/subscriptions/{name}/resume")
    once(layby, bulk, state="cancelled", resolved=1, waiting=0)
    assert len(subscriber.calls) == 1
    assert layby.post(f"/v1/bulk/{bulk['id']}/cancel")["ended_at"] == cancelled["ended_at"]
