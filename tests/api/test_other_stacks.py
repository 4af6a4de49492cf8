"""Requests as Java, .NET, Go, JavaScript and shell scripts really send them."""

import gzip
import json
import zlib

import pytest

from tests.support.api import ok, park_body, problem, ref

ZERO_TIME = "0001-01-01T00:00:00Z"
GZIP = {"content-encoding": "gzip"}


def park_with(name, field, raw):
    """A park's bytes, with a field that Python's own JSON couldn't write."""
    return json.dumps(park_body(name, **{field: "RAW"})).encode().replace(b'"RAW"', raw)


def nested(depth, opening=b"[", closing=b"]"):
    return opening * depth + b"1" + closing * depth


def test_names_as_dotnet_and_go_spell_them(layby, name):
    body = {"Subscription": name, "Ref": {"Aggregate": "order", "Tenant": 42, "ID": "o-1"}, "FromVersion": 2}
    entry = layby.post("/v1/entries", **body, RetrySpec={"ClaimTTLMs": 500, "MaxRetries": 0})["entry"]
    assert (entry["ref"]["tenant"], entry["from_version"], entry["retry_spec"]["claim_ttl_ms"]) == (
        "42",
        2,
        500,
    )
    assert layby.get("/v1/entries/count", Subscription=name, AggregateId="o-1", Tenant=42)["count"] == 1
    assert "twice" in problem(layby.http.post("/v1/entries", json=body | {"from_version": 3}), 422)
    skip = {"Action": "Skip", "Scope": "All", "Note": "A test", "DryRun": True}
    assert layby.post("/v1/bulk", **skip, Filter={"Subscription": name, "Tenant": 42})["total"] == 1


def test_a_failure_at_the_epoch_is_still_taken_at_its_word(layby, name):
    assert layby.park(name, failed_at=0)["failed_at"] == "1970-01-01T00:00:00Z"


@pytest.mark.parametrize(
    "zero", [ZERO_TIME, "0001-01-01T00:00:00", "", -62_135_596_800, -62_135_596_800_000], ids=repr
)
def test_gos_zero_values_are_as_if_left_out(layby, name, zero):
    blanks = {"failed_at": zero, "retry_at": zero, "recoverable": "", "detail": ""}
    entry = layby.park(name, ref=ref(context="", tenant=""), **blanks)
    assert entry["ref"] == ref(context="default", tenant="default")
    assert (entry["failed_at"], entry["retry_at"], entry["recoverable"]) == (
        entry["parked_at"],
        None,
        "unknown",
    )
    assert layby.subscribe(name, notify_url="", secret="")["notify_url"] is None
    assert layby.post(f"/v1/entries/{entry['id']}/skip", scope="", note="")["request"] == "skip_event"


def test_the_zero_time_in_a_text_is_that_text(layby, name):
    entry = layby.park(name, ref=ref(tenant=ZERO_TIME), reason=ZERO_TIME, Retries=0)
    assert (entry["ref"]["tenant"], entry["reason"]) == (ZERO_TIME, ZERO_TIME)


@pytest.mark.parametrize("blank", [{"tenant": ""}, {"parked_until": ZERO_TIME}, {"Q": ""}], ids=str)
def test_a_blank_never_widens_a_skip(layby, name, blank):
    layby.park(name)
    order = {"filter": {"subscription": name, **blank}, "dry_run": True}
    assert layby.post("/v1/bulk", action="retry", scope="", preview_id="", **order)["total"] == 1
    skip = {"action": "skip", "scope": "all", "note": "A test", **order}
    assert f"filter: {next(iter(blank))} is empty" in problem(layby.http.post("/v1/bulk", json=skip), 422)


def test_a_blank_is_refused_where_leaving_it_out_would_do_more(layby, name):
    assert "subscription" in problem(layby.http.get("/v1/entries", params={"subscription": ""}), 422)
    skip = {"action": "skip", "scope": "all", "note": "A test", "filter": {"subscription": name}}
    for field in ("dry_run", "max_total", "preview_id"):
        assert field in problem(layby.http.post("/v1/bulk", json=skip | {field: ""}), 422)


def test_a_filter_takes_epoch_seconds_too(layby, name):
    layby.park(name)
    in_2020, in_2100 = 1_577_836_800, 4_102_444_800
    assert [layby.count(name, parked_until=until) for until in (in_2020, in_2100)] == [0, 1]


def test_a_point_may_be_a_string_of_digits(layby, name):
    last = 2**63 - 1
    entry = layby.park(name, version=None, from_position=str(2**53 + 1), partition=0)
    assert layby.hold(name, position=str(last))
    layby.wait_for(entry["id"], from_position=2**53 + 1, through_position=last)


def test_answers_give_points_as_strings_when_asked(layby, name):
    def ask(method, path, body=None, points="strings"):
        return layby.http.request(method, f"/v1/entries{path}", json=body, headers={"Layby-Points": points})

    position, own = str(2**53 + 1), {"position": 7, "more": [{"version": 8}]}
    body = park_body(name, from_position=position, partition=3, metadata=own, reason='"position":9')
    entry = ok(ask("POST", "", body))["entry"]
    [listed] = ok(ask("GET", f"?subscription={name}"))["items"]
    [parked] = ok(ask("GET", f"/{entry['id']}/history"))["items"]
    for each in (entry, listed, parked):
        assert (each["from_version"], each["through_position"]) == ("1", position)
    assert (entry["failed_position"], entry["partition"]) == (position, 3)
    assert (entry["metadata"], entry["reason"]) == (own, body["reason"])
    assert "strings or numbers" in problem(ask("GET", "", points="text"), 422)


@pytest.mark.parametrize(
    "position",
    [
        pytest.param("49590338271490256608559692538361571095921575989136588898", id="Kinesis"),
        pytest.param("18849496460467696128", id="SQS"),
        pytest.param(18849496460467696128, id="SQS, as a number"),
        pytest.param("1526919030474-55", id="Redis"),
        pytest.param("1234:56:-1", id="Pulsar"),
        pytest.param(str(2**63), id="one too many"),
    ],
)
def test_a_position_that_does_not_fit_points_to_numbered_events(layby, name, position):
    park = layby.http.post("/v1/entries", json=park_body(name, from_position=position, partition=0))
    hold = layby.http.post(
        "/v1/holds", json={"subscription": name, "events": [{"ref": ref(), "position": position}]}
    )
    for response in (park, hold):
        assert "numbered events" in problem(response, 422)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("Deflate", zlib.compress)])
def test_a_compressed_body(layby, name, encoding, compress):
    body = compress(json.dumps(park_body(name)).encode())
    assert ok(layby.http.post("/v1/entries", content=body, headers={"content-encoding": encoding}))["entry"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "said"),
    [
        pytest.param(gzip.compress(b" " * (2**23 + 1)), GZIP, 413, "once decompressed", id="too large"),
        pytest.param(gzip.compress(b"{}")[:-1], GZIP, 422, "whole gzip stream", id="cut short"),
        pytest.param(b"{}", GZIP, 422, "whole gzip stream", id="not compressed"),
        pytest.param(gzip.compress(b"{}"), {}, 422, "Content-Encoding: gzip", id="not labelled"),
        pytest.param(b"{}", {"content-encoding": "br"}, 415, "br", id="brotli"),
    ],
)
def test_a_compressed_body_that_cannot_be_read_says_why(layby, body, headers, status, said):
    assert said in problem(layby.http.post("/v1/entries", content=body, headers=headers), status)


@pytest.mark.parametrize(
    ("raw", "kept"),
    [
        *(pytest.param(nested(n), "[[[[", id=f"{n} deep") for n in (900, 940, 955, 970, 100_000)),
        pytest.param(nested(5_000, b'{"a \\"]":', b"}"), '{"a \\"]": {', id="objects"),
        pytest.param(b"9" * 5_000, "9999", id="5,000 digits"),
        pytest.param(b"NaN", "NaN", id="NaN"),
        pytest.param('"déjà vu"'.encode("latin-1"), "d\ufffdj\ufffd vu", id="Latin-1"),
        pytest.param(b'"Error\n\tat x"', "Error\n\tat x", id="raw line breaks"),
    ],
)
def test_error_text_parks_however_deep_or_odd(layby, name, raw, kept):
    for field in ("reason", "detail"):
        body = park_with(name, field, raw).replace(b"o-1", field.encode())
        entry = ok(layby.http.post("/v1/entries", content=body))["entry"]
        assert layby.entry(entry["id"])[field].startswith(kept)


def test_bytes_that_are_not_utf_8_are_refused_in_a_ref(layby, name):
    body = park_with(name, "ref", '{"aggregate": "order", "id": "é"}'.encode("latin-1"))
    assert "aren't UTF-8" in problem(layby.http.post("/v1/entries", content=body), 422)


@pytest.mark.parametrize("depth", [33, 950, 100_000])
def test_metadata_may_nest_32_deep_and_a_deeper_item_spoils_no_other(layby, name, depth):
    deepest = b'{"[[[":%s}' % nested(31)
    items = [park_with(name, "metadata", raw) for raw in (b'{"a":%s}' % nested(depth - 1), deepest)]
    response = layby.http.post("/v1/entries/batch", content=b'{"entries": [%s]}' % b",".join(items))
    rejected, parked = ok(response)["results"]
    assert rejected["problem"]["detail"] == "metadata: is nested over the limit of 32 levels."
    assert [(each["id"], each["metadata"]) for each in layby.entries(name)] == [
        (parked["id"], json.loads(deepest))
    ]


@pytest.mark.parametrize("field", ["failed_at", "from_version", "recoverable", "ref", "retry_spec", "colour"])
def test_a_deep_value_in_any_other_field_is_named(layby, name, field):
    for depth in (940, 5_000):
        assert field in problem(
            layby.http.post("/v1/entries", content=park_with(name, field, nested(depth))), 422
        )


def test_a_flood_of_unknown_fields_is_refused_without_describing_each(layby, name):
    flood = {f"field{n}": 0 for n in range(10_000)}
    for method, path in [("POST", "/v1/entries"), ("PUT", f"/v1/subscriptions/{name}"), ("POST", "/v1/bulk")]:
        detail = problem(layby.http.request(method, path, json=flood), 422)
        assert detail.endswith(
            "many unknown fields, among them field0, field1, field2, field3, field4, field5."
        )
