"""The claims that this node has lately given to workers, so that it needn't read their entries again.

It is only a short cut. An answer to a claim that isn't here, or whose entry has changed, takes the long way.
"""

from collections import OrderedDict

from msgspec.structs import replace

from layby.dispatch.claims import Batch
from layby.domain.entry import Entry
from layby.domain.retry import RetrySpec

# The oldest make way, as those answered at another node are never taken. Each has 8 KiB of text at most.
MOST_KEPT = 3_000


class HandedOut:
    def __init__(self) -> None:
        self._claims = OrderedDict[str, tuple[Entry, RetrySpec]]()

    def keep(self, batch: Batch) -> None:
        for entry in batch.claimed:
            assert entry.claim is not None
            light = replace(entry, claim=replace(entry.claim, events=None)) if entry.claim.events else entry
            self._claims[entry.claim.id] = light, entry.spec(batch.subscription)
        while len(self._claims) > MOST_KEPT:
            self._claims.popitem(last=False)

    def take(self, claim_id: str) -> tuple[Entry, RetrySpec] | None:
        """The entry as it was claimed, and its spec."""
        return self._claims.pop(claim_id, None)
