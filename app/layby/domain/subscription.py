"""A subscription: where and how its entries are retried."""

from datetime import datetime

from msgspec import Struct

from layby.domain.retry import RetrySpec

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$"


class Hedging(Struct, frozen=True):
    max_hedged_attempts: int = 1
    delay_ms: int = 2_000
    budget_ratio: float = 0.1


class BreakerSpec(Struct, frozen=True):
    failures: int = 5
    cooldown_ms: int = 1_000
    max_cooldown_ms: int = 15_000


class Policy(Struct, frozen=True):
    """What an admin sets, apart from the secret."""

    endpoints: tuple[str, ...] = ()
    retry_spec: RetrySpec = RetrySpec()
    hedging: Hedging = Hedging()
    timeout_ms: int = 30_000
    max_in_flight: int = 64
    rate_per_second: float | None = None
    breaker: BreakerSpec | None = BreakerSpec()
    notify_url: str | None = None
    source_retention_ms: int | None = None


class Subscription(Struct, frozen=True):
    name: str
    policy: Policy = Policy()
    paused: bool = False
    secret: str | None = None
    previous_secret: str | None = None
    previous_secret_until: datetime | None = None

    @property
    def takes_calls(self) -> bool:
        return bool(self.policy.endpoints) and not self.paused

    def secrets(self, now: datetime) -> tuple[str, ...]:
        """The secrets to sign with: two while one is being rotated out."""
        overlapping = self.previous_secret_until is not None and now < self.previous_secret_until
        return tuple(filter(None, (self.secret, self.previous_secret if overlapping else None)))

    def __repr__(self) -> str:
        return f"Subscription({self.name!r})"  # keeps the secrets out of logs
