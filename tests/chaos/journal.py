"""All that the checker may know: what clients were told, and what subscribers saw and said."""

from dataclasses import dataclass, field

Key = tuple[str, str]  # a subscription and an aggregate


@dataclass(slots=True)
class Ack:
    """Layby said that this event is parked or held. Only a park's answer names the entry."""

    key: Key
    point: int
    entry_id: str | None = None


@dataclass(slots=True)
class Call:
    """Times are epoch seconds. A call ends when it is answered, or when the caller hangs up."""

    key: Key
    entry_id: str
    retry_id: str
    asked: range
    arrived: float
    deadline: float
    ended: float = float("inf")
    confirmed: range = range(0)


@dataclass(slots=True)
class Skip:
    """What the history says was dropped from an entry that the operator asked to skip."""

    key: Key
    entry_id: str
    dropped: range


@dataclass
class Journal:
    acks: list[Ack] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    remaining: dict[str, tuple[Key, range]] = field(default_factory=dict)  # listed at the end, by entry id


def key_of(entry):
    return entry["subscription"], entry["ref"]["id"]


def points_of(span):
    """The range of an entry, a callback or a skip."""
    unit = "version" if span["from_position"] is None else "position"
    return range(span[f"from_{unit}"], span[f"through_{unit}"] + 1)
