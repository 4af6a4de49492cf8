"""What this node remembers about one subscription between its turns."""

import math
from dataclasses import dataclass, field

from layby.delivery.health import Health, HedgeBudget
from layby.owner.bookmarks import Bookmarks


@dataclass(slots=True, eq=False)
class Lane:
    name: str
    look_at: float = math.inf  # when it next deserves a turn, by the monotonic clock
    review_at: float = 0.0  # when to see whether it holds more slots than it needs, or than is fair
    follow_ups_first: bool = True  # whether the owner's own requests go before due entries in the next turn
    running: set[str | None] = field(default_factory=set)  # claims made here and not yet settled
    bookmarks: Bookmarks = field(default_factory=Bookmarks)
    health: Health = field(default_factory=Health)
    budget: HedgeBudget = field(default_factory=HedgeBudget)

    def look_by(self, tick: float) -> None:
        self.look_at = min(self.look_at, tick)
