import pytest

from layby.domain.entry import Request, span
from layby.domain.errors import Conflict, Invalid
from layby.domain.operating import apply_spec, mark, repark, request_retry, request_skip
from layby.domain.owning import take_skip
from layby.domain.points import Point
from layby.domain.retry import RetrySpec
from tests.support.entries import ALICE, NOW, SKIP_ONLY, after, an_entry, kinds


@pytest.mark.parametrize(
    "operate",
    [
        lambda entry: request_retry(entry, ALICE),
        lambda entry: request_skip(entry, "all", ALICE),
        lambda entry: mark(entry, "recoverable", ALICE),
        lambda entry: apply_spec(entry, RetrySpec(1), ALICE),
        lambda entry: repark(entry, Point(5), None, "again", ALICE, NOW),
    ],
)
def test_an_operators_change_unschedules_and_is_recorded(operate):
    change = operate(an_entry(next_attempt_at=after(9)))
    assert (change.entry.next_attempt_at, change.entry.revision) == (None, 1)
    assert (change.actor, change.events[0]["note"]) == ("alice", "a note")


def test_a_request_replaces_one_not_yet_taken():
    assert request_retry(an_entry(request=Request("skip")), ALICE).entry.request.action == "retry"


def test_a_skip_needs_no_scope_where_there_is_no_choice():
    assert request_skip(an_entry(5), None, ALICE).entry.request.action == "skip_event"
    assert request_skip(an_entry(5, 8, reason=SKIP_ONLY), None, ALICE).entry.request.action == "skip"
    with pytest.raises(Invalid, match=r"'event'.*'all'"):
        request_skip(an_entry(5, 8), None, ALICE)


def test_a_skip_only_entry_takes_no_retry_and_no_event_skip():
    with pytest.raises(Conflict):
        request_retry(an_entry(reason=SKIP_ONLY), ALICE)
    with pytest.raises(Conflict):
        request_skip(an_entry(reason=SKIP_ONLY), "event", ALICE)


@pytest.mark.parametrize("action, through", [("skip", 8), ("skip_event", 5)])
def test_a_skip_that_leaves_nothing_resolves_and_records_the_range(action, through):
    change = take_skip(an_entry(5, through, request=Request(action, "alice")))
    assert (change.ending, change.actor, kinds(change)) == ("skipped", "alice", ["skipped", "resolved"])
    assert change.events[0]["dropped"] == span(Point(5), Point(through))


def test_an_event_skip_drops_one_event_and_retries_the_rest():
    change = take_skip(an_entry(Point(5, 100), Point(8, 120), request=Request("skip_event")))
    assert (change.ending, change.entry.start, change.entry.request.action) == (None, Point(5, 101), "retry")
    assert change.events[0]["dropped"] == span(Point(5, 100), Point(5, 100))


@pytest.mark.parametrize("to, dropped", [(2, None), (5, None), (8, span(Point(5), Point(7)))])
def test_a_repark_moves_from_either_way_and_records_what_it_drops(to, dropped):
    change = repark(an_entry(5, 8, reason=SKIP_ONLY, retries=2), Point(to), None, "found", ALICE, after(1))
    entry = change.entry
    assert (entry.start, entry.through, entry.retries, entry.skip_only) == (Point(to), Point(8), 2, False)
    assert change.events[0]["dropped"] == dropped


def test_a_repark_past_through_is_refused():
    with pytest.raises(Invalid, match="version 8"):
        repark(an_entry(5, 8), Point(9), None, "x", ALICE, NOW)
