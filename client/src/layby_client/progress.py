"""How far one replay has come, and what that lets a callback answer."""

from concurrent.futures import Future
from typing import Any

from layby_client.callback import Replay
from layby_client.error_text import describe
from layby_client.errors import Expired
from layby_client.events import Event, Json
from layby_client.transport import given


def span(replay: Replay) -> tuple[str, int, int]:
    """What the replay's points are, and its first and last."""
    if replay.from_position is None or replay.through_position is None:
        return "version", replay.from_version, replay.through_version
    return "position", replay.from_position, replay.through_position


def failed(reason: str) -> Json:
    return {"outcome": "failed", "reason": reason}


class Progress:
    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.unit, self.first, self.last = span(replay)
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()
        self.reached: Event[Any] | None = None
        self._failure: tuple[Event[Any], Json] | None = None
        # The answer for as long as no event is handled or has failed.
        self.setback = failed(f"Still reading {self.unit} {self.first} at the deadline")

    def point_of(self, event: Event[Any]) -> int:
        """The event's point. Raises if the reader gave what can't belong to this replay."""
        if not isinstance(event, Event):
            raise TypeError(f"The reader must give Event objects, not {type(event).__name__}")
        if event.ref != self.replay.ref:
            raise ValueError(f"The reader gave an event of {event.ref}, not of {self.replay.ref}")
        if self.unit == "position" and event.partition != self.replay.partition:
            raise ValueError(f"The reader gave partition {event.partition}, not {self.replay.partition}")
        point: int | None = getattr(event, self.unit)
        if point is None:
            raise ValueError(f"The entry goes by {self.unit}, but the reader gave an event without one")
        return point

    def handler_failed(self, event: Event[Any], error: BaseException) -> None:
        self._failure = event, given({"outcome": "failed", **self._named(event), **describe(error)})

    def reader_failed(self, error: BaseException) -> None:
        text = given(describe(error))
        if isinstance(error, Expired):
            self.setback = {"outcome": "expired", "reason": text["reason"].partition(": ")[2] or None}
        else:
            self.setback = {"outcome": "failed", **text}

    def answer(self, asked: Replay) -> Json | None:
        """What this replay can tell a callback, its own or another's. None if it says nothing about it."""
        unit, first, _ = span(asked)
        same_log = (asked.entry_id, asked.partition, unit) == (
            self.replay.entry_id,
            self.replay.partition,
            self.unit,
        )
        if not same_log or first < self.first:
            return None
        if self._failure and self.point_of(self._failure[0]) >= first:
            return self._failure[1]
        # The point is always named: left out, it would confirm all that was asked, which may be more.
        if (reached := self.reached) and self.point_of(reached) >= first:
            return {"outcome": "handled", **self._named(reached, "through_")}
        return self.setback if (asked.retry_id, first) == (self.replay.retry_id, self.first) else None

    def forget(self) -> None:
        """The events handled so far prove nothing, because the reader gave them out of order."""
        self.reached = None

    def _named(self, event: Event[Any], prefix: str = "") -> Json:
        position = event.position if self.unit == "position" else None
        return given({f"{prefix}version": event.version, f"{prefix}position": position})
