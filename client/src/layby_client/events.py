"""An aggregate and its events, as far as Layby needs to know them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar
from uuid import UUID

Json = dict[str, Any]
Data = TypeVar("Data", covariant=True)


@dataclass(frozen=True, slots=True, init=False)
class Ref:
    """Names one aggregate. An int or a UUID becomes text, so that it equals the ref Layby sends back."""

    aggregate: str
    id: str
    context: str
    tenant: str

    def __init__(
        self,
        aggregate: str,
        id: str | int | UUID,
        *,
        context: str = "default",
        tenant: str | int | UUID = "default",
    ) -> None:
        for name, part in {"aggregate": aggregate, "id": id, "context": context, "tenant": tenant}.items():
            if not isinstance(part, str | int | UUID):
                raise TypeError(f"A ref's {name} must be a str, an int or a UUID, not {type(part).__name__}")
            # str.__str__ gives the value of a str enum, where str() would give its name.
            object.__setattr__(self, name, str.__str__(part) if isinstance(part, str) else str(part))


def ref_from_json(json: Mapping[str, Any]) -> Ref:
    return Ref(json["aggregate"], json["id"], context=json["context"], tenant=json["tenant"])


@dataclass(frozen=True, slots=True)
class Event(Generic[Data]):
    """Your own event (`data`, never sent to Layby), its aggregate, and its point in the source.

    Give `version` for a log that is read by aggregate, or `position` and `partition` for a topic.
    `metadata` and `traceparent` go with a park, and come back on its replays.
    """

    ref: Ref
    data: Data
    _: KW_ONLY
    version: int | None = None
    position: int | None = None
    partition: int | None = None
    metadata: Mapping[str, Any] | None = None
    traceparent: str | None = None

    def __post_init__(self) -> None:
        if self.version is None and self.position is None:
            raise ValueError("An event needs a version or a position")
        if self.position is not None and self.partition is None:
            raise ValueError("An event with a position needs its partition (0 if the source has only one)")

    @property
    def point(self) -> int:
        """What orders the aggregate's events: the position where there is one, else the version."""
        point = self.version if self.position is None else self.position
        assert point is not None
        return point
