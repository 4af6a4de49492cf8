"""Input as people send it: the base of every request model, and the kinds of field."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Annotated, Any, ClassVar

import msgspec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from layby.domain import entry, text
from layby.domain.errors import NotFound
from layby.domain.points import LAST_POINT
from layby.domain.subscription import NAME_PATTERN

LAST_INTEGER = 2**31 - 1
MOST_METADATA_BYTES = 4 * 1024
MOST_BATCH_ITEMS = 1_000
ID_PATTERN = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"

_EPOCH = datetime.fromtimestamp(0, UTC)


class Input(BaseModel):
    """Takes camelCase names too, and reads a null as left out unless the field gives null a meaning."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    meaningful_nulls: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _spellings(cls, sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        names, fields = _names(cls), {}
        for spelling, value in sent.items():
            if (name := names.get(spelling)) is None:
                fields[text.storable(spelling, 100)] = value
            elif name in fields:
                raise ValueError(f"{name} is given twice, once in camelCase")
            elif value is not None or name in cls.meaningful_nulls:
                fields[name] = value
        return fields


@cache
def _names(model: type[BaseModel]) -> dict[str, str]:
    return {spelling: name for name in model.model_fields for spelling in (name, to_camel(name))}


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _any_case(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"noendpoint": "no_endpoint", "retryspec": "retry_spec"}.get(value.lower(), value.lower())


def _identity(value: Any, limit: int) -> str:
    if type(value) is int and limit > 255:
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("must be a string" + (" or a whole number" if limit > 255 else ""))
    if not value or value.isspace():
        raise ValueError("must not be blank")
    if len(exact(value).encode()) > limit:
        raise ValueError(f"is over the limit of {limit:,} bytes")
    return value


def exact(value: str) -> str:
    if text.UNSTORABLE.search(value):
        raise ValueError("holds a NUL or a lone surrogate, which can't be stored")
    return value


def moment(value: Any) -> datetime:
    expected = "must be an RFC 3339 time such as 2030-01-31T09:00:00Z, or epoch milliseconds"
    try:
        if type(value) in (int, float) or re.fullmatch(r"-?[0-9]+", str(value)):
            return _EPOCH + timedelta(milliseconds=int(value))
        # In a query string that wasn't escaped, the offset's plus arrives as a space.
        parsed = datetime.fromisoformat(
            re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value.strip().upper())
        )
        if parsed.tzinfo is not None:
            return parsed.astimezone(UTC)
    except (ValueError, OverflowError, AttributeError):
        raise ValueError(expected) from None
    raise ValueError("has no offset, so it is ambiguous: end it with Z or an offset such as +02:00")


def _metadata(value: Any) -> str:
    if not isinstance(value, dict):
        raise ValueError("must be a JSON object")
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(encoded.encode())
    except (ValueError, RecursionError):
        raise ValueError("holds NaN, an infinity or a lone surrogate, or is nested too deeply") from None
    if size > MOST_METADATA_BYTES:
        raise ValueError("is over the limit of 4 KiB")
    return encoded


def _listed(value: Any) -> Any:
    """One value, several, or several with commas between them."""
    values = value if isinstance(value, list) else [value]
    return [part for each in values for part in (each.split(",") if isinstance(each, str) else [each])]


def existing_id(id: str, kind: str) -> str:
    if not re.fullmatch(ID_PATTERN, id.lower()):
        raise NotFound(f"{kind}_not_found", f"No {kind} has this id.")
    return id.lower()


Number = BeforeValidator(_no_boolean)
AnyCase = BeforeValidator(_any_case)
Listed = BeforeValidator(_listed)

Coordinate = Annotated[int, Field(ge=0, le=LAST_POINT), Number]
Count = Annotated[int, Field(ge=0, le=LAST_INTEGER), Number]
Milliseconds = Annotated[int, Field(ge=0, le=LAST_POINT), Number]
Rate = Annotated[float, Field(ge=0.001, le=1_000_000), Number]
SubscriptionName = Annotated[str, Field(pattern=NAME_PATTERN, examples=["billing"])]
Recoverable = Annotated[entry.Recoverable, AnyCase]
RefPart = Annotated[
    str,
    PlainValidator(partial(_identity, limit=255)),
    WithJsonSchema({"type": "string", "minLength": 1, "maxLength": 255}),
]
RefId = Annotated[
    str,
    PlainValidator(partial(_identity, limit=1_024)),
    WithJsonSchema({"anyOf": [{"type": "string", "minLength": 1, "maxLength": 1_024}, {"type": "integer"}]}),
]
Moment = Annotated[
    datetime,
    PlainValidator(moment),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "integer"}]}),
]
Metadata = Annotated[str, PlainValidator(_metadata), WithJsonSchema({"type": "object"})]
_ERROR_TEXT = WithJsonSchema({"type": ["string", "null"]})
Reason = Annotated[str, PlainValidator(partial(text.error_text, limit=text.REASON_BYTES)), _ERROR_TEXT]
Detail = Annotated[str, PlainValidator(partial(text.error_text, limit=text.DETAIL_BYTES)), _ERROR_TEXT]
Note = Annotated[str, Field(max_length=2_000), AfterValidator(exact)]

# For the parts of a cursor, which come back from the client.
CursorText = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]
CursorId = Annotated[str, msgspec.Meta(pattern=ID_PATTERN, max_length=36)]
CursorCount = Annotated[int, msgspec.Meta(ge=0, le=LAST_INTEGER)]
