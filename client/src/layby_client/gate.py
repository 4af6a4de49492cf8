"""The consumer's side: handle an event, or park it, or hold it behind an earlier failure."""

import logging
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, Literal, TypeVar

from layby_client.client import AsyncLayby, Layby
from layby_client.entries import Failure
from layby_client.error_text import describe
from layby_client.errors import Unrecoverable
from layby_client.events import Event, Ref
from layby_client.modes import Awaiting, Blocking, Mode, operation, require_blocking, require_handler

T = TypeVar("T")
Outcome = Literal["handled", "parked", "held"]
log = logging.getLogger("layby_client")


class _Gate(Mode, Generic[T]):
    def __init__(self, layby: Any, subscription: str, handle: Any, tries: int, pause: float) -> None:
        if tries < 1:
            raise ValueError("tries must be at least 1")
        require_handler(handle)
        self._layby, self._subscription, self._handle = layby, subscription, handle
        self._tries, self._pause = tries, pause
        # Loads asked for, and how many of those a finished load has served. If one fails, the next event
        # tries again.
        self._asked, self._served = 1, 0
        self._loading = self._new_mutex()
        # The refs that may be parked: one too many costs a hold, one too few breaks the order.
        # Each has a stamp, by which `load` tells that it was parked again while the list was read.
        self._parked: dict[Ref, object] = {}
        self._lock = threading.Lock()

    @operation
    async def load(self) -> None:
        """Learn what is parked. Call it on gaining a partition, after reading the checkpoint.

        The first event does it by itself.
        """
        with self._lock:
            self._asked += 1
        await self._load()

    @operation
    async def process(self, event: Event[T]) -> Outcome:
        """See the event handled, parked or held. Move the checkpoint past it only once this returns."""
        return (await self._process([event]))[0]

    @operation
    async def process_batch(self, events: Iterable[Event[T]]) -> list[Outcome]:
        """Like `process` for each, with their holds in one request. Order is kept within each aggregate."""
        return await self._process(list(events))

    async def _load(self) -> None:
        """Callers share a load, but never one that began before they asked: it could miss a park."""
        wanted = self._asked
        async with self._loading:
            if self._served < wanted:
                serving = self._asked
                await self._read_parked()
                self._served = serving

    async def _read_parked(self) -> None:
        before = self._parked.copy()
        listed = await self._call(self._layby.parked_refs, self._subscription)
        with self._lock:
            for ref in before.keys() - listed:
                if self._parked.get(ref) is before[ref]:
                    del self._parked[ref]
            self._parked.update(dict.fromkeys(listed, object()))

    async def _process(self, events: list[Event[T]]) -> list[Outcome]:
        if self._served < self._asked:
            await self._load()
        outcomes: list[Outcome] = ["held"] * len(events)
        waiting = list(enumerate(events))
        while waiting:
            behind, blocked = [], set()
            for index, event in waiting:
                if event.ref in blocked or event.ref in self._parked:
                    blocked.add(event.ref)  # Stays so for this round, whatever a `load` finds meanwhile.
                    behind.append((index, event))
                else:
                    outcomes[index] = await self._handle_or_park(event)
            waiting = await self._hold(behind) if behind else []
        return outcomes

    async def _hold(self, events: list[tuple[int, Event[T]]]) -> list[tuple[int, Event[T]]]:
        """Hold the events, and give back those whose aggregate turns out to be resolved."""
        answers = await self._call(self._layby.hold, self._subscription, [event for _, event in events])
        released, resolved = [], set()
        for (index, event), held in zip(events, answers, strict=True):
            if not held or event.ref in resolved:
                resolved.add(event.ref)
                released.append((index, event))
        with self._lock:
            for ref in resolved:
                self._parked.pop(ref, None)
        return released

    async def _handle_or_park(self, event: Event[T]) -> Outcome:
        error = await self._try(event)
        if error is None:
            return "handled"
        failure = Failure(
            self._subscription,
            event.ref,
            from_version=event.version,
            from_position=event.position,
            partition=event.partition,
            metadata=event.metadata,
            **describe(error),
        )
        try:
            await self._call(self._layby.park, failure, traceparent=event.traceparent)
        finally:  # A park that was interrupted may still have arrived.
            with self._lock:
                self._parked[event.ref] = object()
        log.warning("Parked %r at %d: %r", event.ref, event.point, failure.reason)
        return "parked"

    async def _try(self, event: Event[T]) -> Exception | None:
        """The last error, if the handler fails all its quick tries."""
        tried = 0
        while True:
            try:
                await self._call_handler(self._handle, event)
                return None
            except Exception as error:
                tried += 1
                if tried == self._tries or isinstance(error, Unrecoverable):
                    return error
            await self._sleep(self._pause * 2 ** (tried - 1))


class Gate(_Gate[T], Blocking):
    """Stands between a consumer's loop and its handler, so that a failing aggregate stalls no other.

    A handler gets `tries` tries, `pause` seconds apart and doubling, before its event is parked.
    Give one aggregate's events one at a time, in order; different aggregates may go in parallel.
    """

    def __init__(
        self,
        layby: Layby,
        subscription: str,
        handle: Callable[[Event[T]], object],
        *,
        tries: int = 3,
        pause: float = 0.05,
    ) -> None:
        require_blocking(handle, layby.park)
        super().__init__(layby, subscription, handle, tries, pause)


class AsyncGate(_Gate[T], Awaiting):
    """`Gate` for asyncio."""

    def __init__(
        self,
        layby: AsyncLayby,
        subscription: str,
        handle: Callable[[Event[T]], Awaitable[object]],
        *,
        tries: int = 3,
        pause: float = 0.05,
    ) -> None:
        if isinstance(layby, Layby):
            raise TypeError("AsyncGate needs an AsyncLayby: a Layby would block the event loop")
        super().__init__(layby, subscription, handle, tries, pause)
