"""What the fault tests look at: who owns what, and what an endpoint has to bear."""

import json
import threading
import time
from collections import Counter

from tests.support.subscriber import HANDLED
from tests.support.waiting import eventually


def id_of(node):
    def logged():
        lines = [line for line in node.log.splitlines() if '"message": "started"' in line]
        return lines and json.loads(lines[-1])["node"]

    return eventually(logged)


def shards(api):
    """The shards that each live node leases."""
    return {node["id"]: set(node["shards"]) for node in api.items("/v1/nodes")}


def wait_for_spread(api, owners, timeout=30):
    """The shards, once exactly these nodes share all 64 evenly."""
    ids = {id_of(node) for node in owners}

    def even():
        held = {id: some for id, some in shards(api).items() if some}
        sizes = [len(some) for some in held.values()]
        assert held.keys() == ids and sum(sizes) == 64 and max(sizes) - min(sizes) <= 1, held
        return held

    return eventually(even, timeout)


def wait_until_empty(api, subscription, timeout=40):
    eventually(lambda: api.count(subscription) == 0, timeout, interval=0.05)


def calls_by_entry(subscriber):
    return Counter(call.data["entry_id"] for call in subscriber.calls)


class Busy:
    """A subscriber's answer that takes a while, and notes how many were running as each began."""

    def __init__(self, seconds, answer=HANDLED):
        self.seconds, self.answer = seconds, answer
        self.crowds = []
        self._running = 0
        self._lock = threading.Lock()

    def __call__(self, call):
        with self._lock:
            self._running += 1
            self.crowds.append(self._running)
        time.sleep(self.seconds)
        with self._lock:
            self._running -= 1
        return self.answer
