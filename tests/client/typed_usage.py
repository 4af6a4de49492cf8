"""Checked by mypy, never run: a user's type checker tells blocking from async, and catches mistakes."""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from layby_client import AsyncLayby, Entry, Event, Gate, Layby, Outcome


def handle(event: Event[str]) -> None: ...


async def use(blocking: Layby, awaiting: AsyncLayby, event: Event[str]) -> None:
    assert_type(blocking.entry("id"), Entry)
    assert_type(await awaiting.entry("id"), Entry)
    assert_type(blocking.entries(state="due"), Iterator[Entry])
    assert_type(awaiting.entries(), AsyncIterator[Entry])
    gate = Gate(blocking, "billing", handle)
    assert_type(gate.process(event), Outcome)
    gate.process(Event(event.ref, 1, version=1))  # type: ignore[arg-type]
    blocking.entries(colour="red")  # type: ignore[call-arg]
