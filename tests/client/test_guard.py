from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from layby_client import Guard, Ref
from tests.client.support import events
from tests.support.postgres import sql

guard = Guard("billing")


@pytest.fixture
def url(empty_database_url):
    sql(empty_database_url, f"{Guard.SCHEMA}; CREATE TABLE effects (id serial, version int)")
    return empty_database_url


def test_racing_replays_apply_each_event_once_and_in_order(url):
    def replay(_):
        with psycopg.connect(url, autocommit=True) as connection:
            for event in events(*range(100)):
                with connection.transaction(), connection.cursor() as cursor:
                    if guard.admit(cursor, event):
                        cursor.execute("INSERT INTO effects (version) VALUES (%s)", [event.version])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replay, range(4)))
    assert sql(url, "SELECT version FROM effects ORDER BY id") == [(n,) for n in range(100)]


def test_a_rolled_back_event_is_admitted_again_and_others_are_apart(url):
    [event] = events(5)
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        assert guard.admit(cursor, event)
        connection.rollback()
        assert guard.admit(cursor, event) and not guard.admit(cursor, event)
        assert Guard("search").admit(cursor, event)
        assert guard.admit(cursor, *events(1, ref=Ref("order", "o-1", tenant="acme")))


def test_refuses_to_run_outside_a_transaction(url):
    with psycopg.connect(url, autocommit=True) as connection, pytest.raises(RuntimeError, match="autocommit"):
        guard.admit(connection.cursor(), *events(1))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_async_cursor(url):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        cursor = connection.cursor()
        assert [await guard.admit_async(cursor, event) for event in events(2, 1, 3)] == [True, False, True]
        with pytest.raises(RuntimeError, match="admit_async"):
            guard.admit(cursor, *events(4))
