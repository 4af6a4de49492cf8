"""A pool of connections whose transactions are bounded in time and fail as `Unavailable`."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import psycopg
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader
from sqlalchemy import URL, CursorResult, Executable, Row, event, exc, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from layby.domain.errors import Unavailable

CONNECT_SECONDS = 2
# A frozen node loses its locks after this long, so the others can go on.
ABANDONED_TRANSACTION_SECONDS = 3

CONNECT_OPTIONS: dict[str, Any] = {
    "connect_timeout": CONNECT_SECONDS,
    "application_name": "layby",
    "client_encoding": "utf8",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "prepare_threshold": None,
}

# A ledger goes from empty to a million rows in minutes, so its statistics are wrong just when it matters.
# Statements that have one right plan, through an index, are given no other.
_INDEXES_ONLY = ", ".join(
    f"set_config('enable_{method}', 'off', true)" for method in ("seqscan", "bitmapscan", "sort")
)
_OPENING = f"""SELECT now(), set_config('statement_timeout', :timeout, true), set_config('jit', 'off', true),
    set_config('idle_in_transaction_session_timeout', '{ABANDONED_TRANSACTION_SECONDS}s', true)"""
_OPEN = {False: text(_OPENING), True: text(f"{_OPENING}, {_INDEXES_ONLY}")}

_encode = msgspec.json.Encoder().encode


def as_json(value: object) -> str:
    """Many rows travel as one JSON parameter, which takes a fifth of the CPU of the driver's arrays."""
    return _encode(value).decode()


def as_array(values: Sequence[object]) -> str:
    """An array literal, for ids, numbers, times and fixed words. Users' text needs `as_json`."""
    return f"{{{as_json(values)[1:-1]}}}"


class TooSlow(Unavailable):
    """A statement ran into its time limit."""


@dataclass(slots=True)
class Transaction:
    connection: AsyncConnection
    now: datetime

    async def run(self, statement: Executable, /, **parameters: Any) -> CursorResult[Any]:
        return await self.connection.execute(statement, parameters)

    async def rows(self, statement: Executable, /, **parameters: Any) -> Sequence[Row[*tuple[Any, ...]]]:
        return (await self.connection.execute(statement, parameters)).all()

    async def scalar(self, statement: Executable, /, **parameters: Any) -> Any:
        return await self.connection.scalar(statement, parameters)


class Database:
    def __init__(
        self, url: URL, connections: int, seconds: float = 4.0, wait: float = 1.5, prepares: bool = False
    ) -> None:
        """`seconds` bounds a transaction, and `wait` the wait for a free connection.

        `prepares` suits a pool whose statements are few, and have one right plan whatever their values.
        """
        self.seconds = seconds
        self.engine = create_async_engine(
            url,
            pool_size=connections,
            max_overflow=0,
            pool_timeout=wait,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
            isolation_level="READ COMMITTED",
            json_serializer=as_json,
            json_deserializer=msgspec.json.decode,
            connect_args=connect_options(url),
        )
        event.listen(self.engine.sync_engine, "connect", partial(_set_up, prepares), insert=True)

    @asynccontextmanager
    async def transaction(
        self, *, indexed: bool = True, seconds: float | None = None
    ) -> AsyncIterator[Transaction]:
        """Commit on leaving. With `indexed` off, the planner may scan and sort as it sees fit."""
        seconds = seconds or self.seconds
        try:
            for last_try in (False, True):
                async with self.engine.connect() as connection, _bounded(connection, seconds + 0.5) as driver:
                    timeout, opened = str(int(seconds * 1000)), time.monotonic()
                    try:
                        # However long the work may take, a server that can't even begin it is away.
                        with _cut_off(driver, CONNECT_SECONDS):
                            now = await connection.scalar(_OPEN[indexed], {"timeout": timeout})
                    except exc.DBAPIError as error:
                        # A pooled connection that died while idle says nothing about the server now.
                        if last_try or time.monotonic() - opened > 1 or not error.connection_invalidated:
                            raise
                        continue
                    yield Transaction(connection, now)
                    await connection.commit()
                    return
        except exc.TimeoutError as error:
            raise Unavailable("overloaded", "Every database connection is busy.") from error
        except exc.DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.QueryCanceled):
                raise TooSlow("database_slow", f"The database took more than {seconds:g} s.") from error
            if error.connection_invalidated or isinstance(error.orig, _PASSING):
                raise _away() from error
            raise
        except (psycopg.OperationalError, TimeoutError) as error:
            raise _away() from error

    async def close(self) -> None:
        await self.engine.dispose()


_PASSING = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.ReadOnlySqlTransaction)


def connect_options(url: URL) -> Mapping[str, Any]:
    return {name: value for name, value in CONNECT_OPTIONS.items() if name not in url.query}


async def is_direct(connection: psycopg.AsyncConnection[Any]) -> bool:
    """False behind a pooler, which gives itself away with a made-up process id."""
    same = await connection.execute("SELECT WHERE pg_backend_pid() = %s", [connection.info.backend_pid])
    return same.rowcount == 1


def _away() -> Unavailable:
    return Unavailable("database_unavailable", "The database is not answering.")


def _set_up(prepares: bool, adapted: Any, _record: object) -> None:
    async def set_up(connection: psycopg.AsyncConnection[Any]) -> None:
        connection.adapters.register_loader("uuid", TextLoader)
        set_json_loads(msgspec.json.decode, connection)
        # In a zone with daylight saving, adding a backoff to a time would be off by an hour.
        if connection.info.parameter_status("TimeZone") not in ("UTC", "Etc/UTC"):
            await connection.execute("SET TIME ZONE 'UTC'")
        if await is_direct(connection) and prepares:  # a pooler may not carry prepared statements
            connection.prepare_threshold = 2
        await connection.commit()

    with _cut_off(adapted.driver_connection, CONNECT_SECONDS):
        adapted.run_async(set_up)


@asynccontextmanager
async def _bounded(connection: AsyncConnection, seconds: float) -> AsyncIterator[Any]:
    assert connection.sync_connection is not None
    driver = connection.sync_connection.connection.driver_connection
    with _cut_off(driver, seconds):
        try:
            yield driver
        except Exception:
            await connection.rollback()  # while the timer still guards it
            raise


@contextmanager
def _cut_off(driver: Any, seconds: float) -> Iterator[None]:
    """Shut the socket of a connection that overruns: a stalled server won't answer a polite cancel."""

    def cut() -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(driver.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    timer = asyncio.get_running_loop().call_later(seconds, cut)
    try:
        yield
    finally:
        timer.cancel()
