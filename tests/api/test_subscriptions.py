import base64

import pytest

from tests.support.api import ok, problem

ENDPOINT = "http://127.0.0.1:1/retry"  # never called: nothing is parked while it is registered
SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def put(layby, name, **fields):
    return layby.http.put(f"/v1/subscriptions/{name}", json={"endpoints": [ENDPOINT], **fields})


def test_a_new_subscription_has_the_defaults_and_shows_its_secret_once(layby, name):
    response = put(layby, name)
    created = response.json()
    assert response.status_code == 201 and created["secret"].startswith("whsec_")
    assert created.items() >= {
        "endpoints": [ENDPOINT],
        "retry_spec": {
            "max_retries": 10, "min_backoff_ms": 180_000, "claim_ttl_ms": 120_000,
            "max_backoff_ms": None, "jitter": 0,
        },
        "hedging": {"max_hedged_attempts": 1, "delay_ms": 2000, "budget_ratio": 0.1},
        "timeout_ms": 30_000,
        "max_in_flight": 64,
    }.items()  # fmt: skip
    again = put(layby, name)
    assert again.status_code == 200
    listed = layby.items("/v1/subscriptions", limit=7)
    assert name in [each["name"] for each in listed]
    assert (
        created["secret"] not in f"{again.text} {layby.get(f'/v1/subscriptions/{name}')} {listed} {layby.log}"
    )


def test_a_subscription_that_a_park_made_gets_its_secret_with_its_endpoint(layby, name, subscriber):
    layby.park(name)
    assert layby.subscribe(name, subscriber.url)["secret"].startswith("whsec_")


def test_left_out_fields_go_back_to_their_defaults(layby, name):
    assert ok(put(layby, name, timeoutMs=5, hedging={"delayMs": -1}))["hedging"]["delay_ms"] == -1
    assert ok(put(layby, name))["timeout_ms"] == 30_000


@pytest.mark.parametrize(
    "fields, named",
    [
        ({"endpoints": None}, "endpoints"),
        *(
            ({"endpoints": [bad]}, "endpoints")
            for bad in [
                "",
                "ftp://127.0.0.1/",
                "127.0.0.1:80",
                "http://",
                "http://127.0.0.1:99999",
                "http://[::1",
                5,
            ]
        ),
        ({"hedging": {"max_hedged_attempts": 11}}, "max_hedged_attempts"),
        ({"hedging": {"delay_ms": 86_400_001}}, "delay_ms"),
        ({"hedging": {"budget_ratio": -1}}, "budget_ratio"),
        ({"retry_spec": {"max_retries": -1}}, "max_retries"),
        ({"retry_spec": {"tries": 1}}, "tries"),
        ({"timeout_ms": 0}, "timeout_ms"),
        ({"max_in_flight": 0}, "max_in_flight"),
        ({"secret": "hunter2"}, "secret"),
        ({"secret": "whsec_hunter2!"}, "secret"),
    ],
    ids=str,
)
def test_a_bad_field_is_named(layby, name, fields, named):
    detail = problem(put(layby, name, **fields), 422)
    assert named in detail and "hunter2" not in detail
    problem(layby.http.get(f"/v1/subscriptions/{name}"), 404)


@pytest.mark.parametrize("bad", ["-dash", "a%20b", "a%00", "é", "x" * 129])
def test_a_bad_name_is_refused(layby, bad):
    assert "name" in problem(put(layby, bad), 422)


def test_delete_waits_for_the_entries_to_go(layby, name):
    entry = layby.park(name)
    problem(layby.http.delete(f"/v1/subscriptions/{name}"), 409)
    layby.post(f"/v1/entries/{entry['id']}/skip")
    layby.wait_resolved(entry["id"])
    ok(layby.http.delete(f"/v1/subscriptions/{name}"))
    for method, suffix in [
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/pause"),
        ("POST", "/resume"),
        ("GET", "/partitions"),
    ]:
        assert name in problem(layby.http.request(method, f"/v1/subscriptions/{name}{suffix}"), 404)
    assert layby.park(name)["id"] != entry["id"]


def test_partitions_with_entries_show_their_owner(layby, name):
    for partition in (700, 3, 3):
        layby.park(name, f"o-{partition}", partition=partition)
    [node] = layby.items("/v1/nodes")
    partitions = layby.items(f"/v1/subscriptions/{name}/partitions", limit=1)
    assert [(each["partition"], each["owner"]) for each in partitions] == [(3, node["id"]), (700, node["id"])]
