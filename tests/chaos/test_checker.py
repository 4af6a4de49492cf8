from dataclasses import replace
from random import Random

import pytest

from tests.chaos.checker import check
from tests.chaos.faults import schedule
from tests.chaos.journal import Ack, Call, Journal, Skip

KEY = ("billing", "o-1")
ACKS = [Ack(KEY, 1, "e"), Ack(KEY, 2)]
BOTH = range(1, 3)
HANGING = Call(KEY, "e", "r1", BOTH, arrived=0, deadline=5)
HANDLED = Call(KEY, "e", "r2", BOTH, arrived=6, deadline=11, ended=7, confirmed=BOTH)
HALF_HANDLED = replace(HANDLED, confirmed=range(1, 2))


@pytest.mark.parametrize(
    ("journal", "kinds"),
    [
        (Journal(ACKS, [HANGING, HANDLED]), []),
        (Journal(ACKS, [HALF_HANDLED], [Skip(KEY, "e", range(2, 3))]), []),
        (Journal(ACKS, [HANGING, replace(HANDLED, retry_id="r1", arrived=1)]), []),  # a hedge
        (Journal(ACKS, [HANGING, replace(HANDLED, arrived=1)]), ["claimed twice"]),
        (Journal(ACKS, [replace(HALF_HANDLED, asked=range(1, 2))]), ["lost"]),
        (Journal(ACKS, [HALF_HANDLED]), ["lost", "resolved unconfirmed"]),
        (Journal(ACKS, [replace(HANDLED, entry_id="another")]), ["resolved unconfirmed"]),
        (Journal(ACKS, [HANGING], remaining={"e": (KEY, BOTH)}), ["unfinished"]),
    ],
)
def test_verdicts(journal, kinds):
    assert [violation.kind for violation in check(journal)] == kinds


def test_the_seed_fixes_the_schedule():
    assert schedule(20, Random(1)) == schedule(20, Random(1)) != schedule(20, Random(2))
