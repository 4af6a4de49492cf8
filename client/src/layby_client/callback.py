"""A callback's request and response."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from layby_client.events import Json, Ref, ref_from_json

MAX_BODY_BYTES = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    """What Layby asks for: the events of `ref` from `from_*` through `through_*`, both included."""

    subscription: str
    ref: Ref
    partition: int
    from_version: int
    from_position: int | None = None
    through_version: int
    through_position: int | None = None
    entry_id: str
    retry_id: str
    retries: int
    attempt: int
    deadline: datetime
    metadata: Json
    traceparent: str | None = None


class Response(NamedTuple):
    """What to answer. A Flask view can return it as it is."""

    body: bytes
    status: int
    headers: dict[str, str]


def reply(answer: Json, status: int = 200) -> Response:
    return Response(json.dumps(answer).encode(), status, {"content-type": "application/json"})


def refusal(status: int, detail: str) -> Response:
    return reply({"detail": detail}, status)


NOT_POST = refusal(405, "Layby's callbacks are POST requests")
TOO_LARGE = refusal(413, "A callback is at most 1 MiB")


def parse(body: bytes, traceparent: str | None) -> tuple[Replay, float]:
    """The replay, and the seconds that Layby allows for it. Raises ValueError, naming what is wrong."""
    message = json.loads(body)
    if _field(message, "type", str) != "layby.retry":
        raise ValueError("type must be layby.retry")
    data = _field(message, "data", dict)
    for part in ("aggregate", "id", "context", "tenant"):
        _field(_field(data, "ref", dict), part, str)
    texts = ["subscription", "entry_id", "retry_id"]
    numbers = ["partition", "from_version", "through_version", "retries", "attempt"]
    if data.get("from_position") is not None:
        numbers += ["from_position", "through_position"]
    replay = Replay(
        ref=ref_from_json(data["ref"]),
        deadline=_time(data, "deadline"),
        metadata=data.get("metadata") or {},
        traceparent=traceparent,
        **{name: _field(data, name, str) for name in texts},
        **{name: _field(data, name, int) for name in numbers},
    )
    # Both times are Layby's, so this machine's clock may differ from it.
    return replay, (replay.deadline - _time(message, "timestamp")).total_seconds()


def _field(parent: object, name: str, kind: type) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    if type(value) is not kind:
        raise ValueError(f"{name} is missing, or not of type {kind.__name__}")
    return value


def _time(parent: object, name: str) -> datetime:
    time = datetime.fromisoformat(_field(parent, name, str))
    if time.tzinfo is None:
        raise ValueError(f"{name} has no UTC offset")
    return time
