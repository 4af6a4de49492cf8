"""Park, hold and replay aggregates with Layby. Only the names exported here are public."""

from layby_client.callback import Replay, Response
from layby_client.client import AsyncLayby, Layby
from layby_client.entries import Count, Entry, Failure, Filters, Hedging, Parked, RetrySpec
from layby_client.errors import (
    Conflict,
    Expired,
    Forbidden,
    Invalid,
    LaybyError,
    NotFound,
    Stale,
    Unauthorized,
    Unavailable,
    Unrecoverable,
)
from layby_client.events import Event, Ref
from layby_client.gate import AsyncGate, Gate, Outcome
from layby_client.guard import Guard
from layby_client.receiver import AsyncReceiver, Receiver
from layby_client.server import Server
from layby_client.signature import new_secret

__all__ = [
    "AsyncGate",
    "AsyncLayby",
    "AsyncReceiver",
    "Conflict",
    "Count",
    "Entry",
    "Event",
    "Expired",
    "Failure",
    "Filters",
    "Forbidden",
    "Gate",
    "Guard",
    "Hedging",
    "Invalid",
    "Layby",
    "LaybyError",
    "NotFound",
    "Outcome",
    "Parked",
    "Receiver",
    "Ref",
    "Replay",
    "Response",
    "RetrySpec",
    "Server",
    "Stale",
    "Unauthorized",
    "Unavailable",
    "Unrecoverable",
    "new_secret",
]
