"""The client's values, which programs subclass, and pickle into task queues that outlive an upgrade."""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass

from layby_client import Event, Ref

EVENT = 'Event(Ref("order", 7), "paid", version=3, metadata={"by": "shop"}, traceparent="00-ab")'


def test_a_pickled_event_passes_both_ways(code):
    ours = Event(Ref("order", 7), "paid", version=3, metadata={"by": "shop"}, traceparent="00-ab")
    program = f"""
import pickle, sys
from layby_client import Event, Ref
assert pickle.load(sys.stdin.buffer) == {EVENT}
pickle.dump({EVENT}, sys.stdout.buffer)"""
    command, env = [sys.executable, "-c", program], os.environ | code.path
    theirs = subprocess.run(command, env=env, input=pickle.dumps(ours), stdout=subprocess.PIPE, check=True)
    assert pickle.loads(theirs.stdout) == ours


@dataclass(frozen=True, slots=True, kw_only=True)
class Payment(Event):
    currency: str


def test_a_subclass_of_event_is_made_and_pickled_like_one():
    payment = Payment(Ref("order", 7), 10, id=1, headers=None, currency="EUR")
    assert (payment.id, payment.headers, payment.currency) == ("1", {}, "EUR")
    assert pickle.loads(pickle.dumps(payment)) == payment
