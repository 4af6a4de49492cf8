"""Runs replays, one at a time for each aggregate, and lets callbacks wait on them."""

import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Sized
from concurrent.futures import Future
from contextlib import aclosing
from typing import Any

from layby_client.callback import Replay
from layby_client.events import Event, Json, Ref
from layby_client.modes import Mode, require_handler
from layby_client.progress import Progress, failed

Wait = Callable[[Future[None], float], Awaitable[object]]
log = logging.getLogger("layby_client")

LOOK_AHEAD = 1_000


class Replayer(Mode):
    def __init__(self, read: Any, handle: Any, max_lag: float) -> None:
        require_handler(handle)
        self._read, self._handle, self._max_lag = read, handle, max_lag
        self._running: dict[tuple[str, Ref], Progress] = {}
        self._lock = threading.Lock()

    def _spawn(self, progress: Progress, until: float) -> None:
        """Start `_run` apart from the request, which may be cancelled or must answer first."""
        raise NotImplementedError

    async def _answer(self, replay: Replay, seconds: float, wait: Wait) -> Json:
        until = time.monotonic() + seconds - min(seconds / 10, 1)  # The answer needs time to travel.
        while time.monotonic() < until:
            progress = self._join_or_start(replay, until)
            await wait(progress.done, until - time.monotonic())
            if answer := progress.answer(replay):
                return answer
        return failed("An earlier replay of this aggregate was still running at the deadline")

    def _join_or_start(self, replay: Replay, until: float) -> Progress:
        key = replay.subscription, replay.ref
        with self._lock:
            if key not in self._running:
                self._spawn(progress := Progress(replay), until)
                self._running[key] = progress
            return self._running[key]

    async def _run(self, progress: Progress, until: float) -> None:
        try:
            give_up, pause = min(until, time.monotonic() + self._max_lag), 0.05
            # A replica is often a moment behind, which isn't worth a whole backoff.
            while not await self._pass(progress, until) and time.monotonic() + pause < give_up:
                await self._sleep(pause)
                pause = min(pause * 2, 0.5)
        except Exception as error:
            progress.reader_failed(error)
            log.warning("Reading %r failed: %r", progress.replay.ref, error)
        finally:
            with self._lock:
                del self._running[progress.replay.subscription, progress.replay.ref]
            progress.done.set_result(None)

    async def _pass(self, progress: Progress, until: float) -> bool:
        """Read once, and handle what is in range. False if the source has nothing that far yet."""
        unit, first, last = progress.unit, progress.first, progress.last
        given = await self._call(self._read, progress.replay)
        async with aclosing(_in_order(given, progress)) as events:
            async for event in events:
                point = progress.point_of(event)
                if point < first:
                    continue
                if point > last:
                    progress.setback = failed(f"The source lacks {unit} {first} to {last}, but has {point}")
                    return True
                if time.monotonic() >= until:
                    return True
                progress.setback = failed(f"Still handling {unit} {point} at the deadline")
                try:
                    await self._call_handler(self._handle, event)
                except Exception as error:
                    progress.handler_failed(event, error)
                    log.warning("Replaying %r failed at %d: %r", event.ref, point, error)
                    return True
                progress.reached = event
                if point == last:
                    return True
        progress.setback = failed(f"The source has nothing from {unit} {first} yet")
        return progress.reached is not None


async def _in_order(given: Any, progress: Progress) -> AsyncGenerator[Event[Any], None]:
    """The reader's events, each given out only once their order is checked as far ahead as is safe.

    A list is checked whole. An iterator may be endless or wait for more, so it is read ahead only past a
    missing version, which might yet come. Between positions a gap is the rule, and tells nothing.
    """
    waiting: deque[tuple[Event[Any], int]] = deque()  # each with how many events must be seen after it
    previous = -1
    async with aclosing(_each(given)) as events:
        async for event in events:
            point = progress.point_of(event)
            if point <= previous:
                progress.forget()
                raise ValueError(f"The reader gave {progress.unit} {point} after {previous}: they must rise")
            gap = progress.unit == "version" and max(previous + 1, progress.first) < point <= progress.last
            waiting.append((event, len(given) if isinstance(given, Sized) else LOOK_AHEAD if gap else 0))
            previous = point
            while waiting and len(waiting) > waiting[0][1]:
                yield waiting.popleft()[0]
    for event, _ in waiting:
        yield event


async def _each(events: Iterable[Event[Any]] | AsyncIterable[Event[Any]]) -> AsyncGenerator[Event[Any], None]:
    """A generator is closed at once when left: it may hold a connection."""
    try:
        if isinstance(events, AsyncIterable):
            async for event in events:
                yield event
        else:
            for event in events:
                yield event
    finally:
        if inspect.isasyncgen(events):
            await events.aclose()
        elif inspect.isgenerator(events):
            events.close()
