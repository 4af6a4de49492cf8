"""What the routes work with."""

from contextlib import AbstractAsyncContextManager

from layby.api.auth import Authenticator
from layby.api.gauges import LedgerGauges
from layby.domain.errors import Invalid
from layby.domain.parking import Hold, Park
from layby.settings import Settings
from layby.store.database import Database, Transaction
from layby.store.filters import Filter
from layby.store.group_commit import GroupCommit
from layby.store.hints import Hints
from layby.store.ledger import Ledger, Parked


class Services:
    def __init__(
        self,
        settings: Settings,
        admin_token: str,
        database: Database,
        for_parks: Database,
        for_searches: Database,
        hints: Hints,
        node: str,
    ) -> None:
        self.settings = settings
        self.database = database
        self.for_parks = for_parks
        self.hints = hints
        self.ledger = Ledger(database)
        self.parks = GroupCommit[Park, Parked](Ledger(for_parks).park)
        self.holds = GroupCommit[list[Hold], list[bool] | Invalid](Ledger(for_parks).hold, size=len)
        self.auth = Authenticator(for_parks, admin_token)
        self.gauges = LedgerGauges(for_searches, node)
        self.stopping = False
        self._for_searches = for_searches

    def search(self, seconds: float | None = None) -> AbstractAsyncContextManager[Transaction]:
        """A transaction for a query that may read every entry."""
        return self._for_searches.transaction(indexed=False, seconds=seconds)

    def read(self, where: Filter) -> AbstractAsyncContextManager[Transaction]:
        return self.search() if where.searches else self.database.transaction()
