"""One retry: a hedged race of signed calls, under one deadline."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

import msgspec

from layby import hedging
from layby.delivery import addresses, connections, replies
from layby.delivery.health import Health, HedgeBudget
from layby.delivery.replies import Reply
from layby.delivery.webhooks import Webhooks
from layby.domain.answers import Answer, Attempt, Expired, Failed, Handled
from layby.domain.entry import Entry, span
from layby.domain.subscription import Subscription

# A scan that takes longer than this has stalled. Below it, a deadline that passes is simply too short.
STALL_SECONDS = 0.5

_encode = msgspec.json.Encoder().encode
_shown = lru_cache(maxsize=4096)(addresses.shown)


@dataclass(slots=True)
class Route:
    """What the retries claimed together have in common."""

    webhooks: Webhooks
    subscription: Subscription
    endpoints: Sequence[str]  # in the order to try them
    probed: str | None  # the endpoint whose breaker this retry tests
    health: Health
    budget: HedgeBudget
    within_rate: Callable[[], Awaitable[bool]]
    claimed_at: datetime  # by the database's clock
    claimed_tick: float  # the same moment or earlier, by the monotonic clock


def time_allowed(entry: Entry, subscription: Subscription) -> float:
    """Seconds for all attempts together. The margin lets the answer be stored while the claim is live."""
    return min(subscription.policy.timeout_ms, 0.9 * entry.spec(subscription).claim_ttl_ms) / 1000


@dataclass(slots=True)
class _Call:
    endpoint: str
    started: float
    ended: float = 0.0
    reply: Reply | None = None


class Callback:
    def __init__(self, entry: Entry, route: Route) -> None:
        self.entry = entry
        self.route = route
        self.hedges_declined = 0
        self._seconds = time_allowed(entry, route.subscription)
        self._calls: list[_Call] = []
        self._winner: _Call | None = None

    async def run(self) -> Answer | None:
        """None if the node stalled past the deadline before it could call, which is no fault of the entry."""
        route, options = self.route, self.route.subscription.policy.hedging
        left = route.claimed_tick + self._seconds - time.monotonic()
        if left <= 0 and self._seconds >= STALL_SECONDS:
            return None
        route.budget.refill(options.budget_ratio)
        race: hedging.Hedging[_Call] = hedging.Hedging(
            name=route.subscription.name,
            should_handle=_calls_for_another,
            max_hedged_attempts=max(1, options.max_hedged_attempts),
            delay=hedging.WAIT_FOR_OUTCOME if options.delay_ms < 0 else options.delay_ms / 1000,
            action_generator=self._next_hedge,
        )
        try:
            if left > 0:  # a node that was frozen must not call under a claim that may have expired
                async with asyncio.timeout(left):
                    self._winner = await race.execute(self._call)
        except TimeoutError:  # an answer may have come while a hedge waited for the rate
            self._winner = next((call for call in self._calls if call.reply and call.reply.final), None)
        self._learn()
        if self._winner is None or self._winner.reply is None:
            return Failed(self._timed_out([call for call in self._calls if call.reply is None]))
        return self._winner.reply.answer

    def attempts(self) -> tuple[Attempt, ...]:
        return tuple(
            Attempt(
                number,
                _shown(call.endpoint),
                round((call.started - self._calls[0].started) * 1000, 1),
                round((call.ended - call.started) * 1000, 1),
                self._outcome(call),
                call is self._winner,
                call.reply.answer.reason[:300]
                if call.reply and isinstance(call.reply.answer, Failed)
                else None,
            )
            for number, call in enumerate(self._calls)
        )

    async def _call(self, attempt: hedging.Attempt) -> _Call:
        route, entry = self.route, self.entry
        assert entry.claim is not None
        call = _Call(self._endpoint(attempt.number), time.monotonic())
        self._calls.append(call)
        now = route.claimed_at + timedelta(seconds=call.started - route.claimed_tick)
        id, secrets = f"msg_{entry.claim.id}_{attempt.number}", route.subscription.secrets(now)
        body = self._body(entry.claim.id, attempt.number, now)
        try:
            async with route.webhooks.post(
                call.endpoint, body, id, now, secrets, entry.traceparent
            ) as response:
                call.reply = await replies.read(response, _shown(call.endpoint), now)
        except connections.ERRORS as error:
            call.reply = replies.from_error(error, _shown(call.endpoint))
        finally:
            call.ended = time.monotonic()
        if call.reply.retry_after is not None:
            route.health.leave_alone(call.endpoint, call.reply.retry_after)
        return call

    def _body(self, retry_id: str, attempt: int, now: datetime) -> bytes:
        entry = self.entry
        data = {
            "entry_id": entry.id,
            "subscription": entry.subscription,
            "ref": entry.ref,
            "partition": entry.partition,
            **span(entry.start, entry.through),
            "retries": entry.retries,
            "retry_id": retry_id,
            "attempt": attempt,
            "deadline": self.route.claimed_at + timedelta(seconds=self._seconds),
            "metadata": msgspec.Raw(entry.metadata),
        }
        return _encode({"type": "layby.retry", "timestamp": now, "data": data})

    def _endpoint(self, number: int) -> str:
        return self.route.endpoints[number % len(self.route.endpoints)]

    async def _next_hedge(self, attempt: hedging.Attempt) -> hedging.Action[_Call] | None:
        if await self._may_hedge(self._endpoint(attempt.number)):
            return self._call
        self.hedges_declined += 1
        return None

    async def _may_hedge(self, endpoint: str) -> bool:
        route = self.route
        if not route.subscription.policy.hedging.max_hedged_attempts:
            return False
        if endpoint == route.probed or not route.health.welcoming([endpoint]):
            return False
        refusing = [call.endpoint for call in self._calls if call.reply and call.reply.refused]
        # A refused connection put no load on anybody, so moving on to another endpoint is free.
        if refusing and self._calls[-1].endpoint in refusing and endpoint not in refusing:
            return True
        return route.budget.spend() and await route.within_rate()

    def _learn(self) -> None:
        """Give each endpoint's breaker one verdict, however many attempts went there."""
        route = self.route
        for endpoint in {call.endpoint for call in self._calls}:
            calls = [call for call in self._calls if call.endpoint == endpoint]
            heard = [call.reply for call in calls if call.reply]
            probing = endpoint == route.probed
            if any(not reply.outage for reply in heard):
                route.health.answered(endpoint, probing)
            elif heard or probing or self._winner is None:
                failed = heard[-1].answer if heard else None
                reason = failed.reason if isinstance(failed, Failed) else self._timed_out(calls)
                route.health.was_down(endpoint, reason, probing, route.subscription.policy.breaker)

    def _timed_out(self, silent: Sequence[_Call]) -> str:
        endpoints = " or ".join(dict.fromkeys(_shown(call.endpoint) for call in silent)) or "the subscriber"
        return f"Timeout: no answer from {endpoints} before the deadline of {self._seconds * 1000:.0f} ms"

    def _outcome(self, call: _Call) -> str:
        if call.reply is None:
            return "timeout" if self._winner is None else "cancelled"
        if not call.reply.final or call.reply.outage:
            return "error"
        return {Handled: "handled", Failed: "failed", Expired: "expired"}[type(call.reply.answer)]


def _calls_for_another(outcome: hedging.Outcome[_Call]) -> bool:
    return outcome.value is None or outcome.value.reply is None or not outcome.value.reply.final
