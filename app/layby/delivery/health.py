"""What one node has learnt about one subscription's endpoints."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from layby.domain.subscription import BreakerSpec

HEDGE_BUCKET = 10.0
RAMP_START = 2


class HedgeBudget:
    """Keeps an outage, or a handler that is always slow, from doubling the load."""

    def __init__(self) -> None:
        self._hedges = HEDGE_BUCKET

    def refill(self, ratio: float) -> None:
        self._hedges = min(HEDGE_BUCKET, self._hedges + ratio)

    def spend(self) -> bool:
        if self._hedges < 1 - 1e-9:  # ten tenths fall just short of one
            return False
        self._hedges -= 1
        return True


class Verdict(NamedTuple):
    reason: str | None  # why an endpoint is down, or None once it is back
    by_probe: bool = True


class Health:
    """Breakers are shared between nodes; this gathers the evidence, and `verdicts` is what to tell them."""

    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}  # by endpoint
        self.ramp: int | None = None  # after an outage, how many retries may run at once
        self._failures: Counter[str] = Counter()
        self._alone_until: dict[str, float] = {}

    def leave_alone(self, endpoint: str, seconds: float) -> None:
        self._alone_until[endpoint] = time.monotonic() + seconds

    def welcoming(self, endpoints: Iterable[str]) -> list[str]:
        """Those not being left alone."""
        if not self._alone_until:
            return list(endpoints)
        now = time.monotonic()
        self._alone_until = {url: until for url, until in self._alone_until.items() if until > now}
        return [url for url in endpoints if url not in self._alone_until]

    def answered(self, endpoint: str, probing: bool) -> None:
        self._failures.pop(endpoint, None)
        if probing:
            self.verdicts[endpoint] = Verdict(None)
        elif self.ramp is not None:
            self.ramp += 1

    def was_down(self, endpoint: str, reason: str, probing: bool, spec: BreakerSpec | None) -> None:
        self._failures[endpoint] += 1
        if spec is not None and (probing or self._failures[endpoint] >= spec.failures):
            if probing or endpoint not in self.verdicts:
                self.verdicts[endpoint] = Verdict(reason, probing)
            del self._failures[endpoint]
