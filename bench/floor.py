"""What PostgreSQL alone takes for the statements of each hot path."""

from functools import partial

from bench.draining import drain
from bench.figures import report
from bench.parking import IN_BATCHES, SINGLY, hold, park
from bench.rig import Rig
from tests.support.postgres import sql

_STATEMENTS = r"""
    SELECT left(regexp_replace(trim(query), '\s+', ' ', 'g'), 70), calls,
        (total_plan_time + total_exec_time) * 1000, CAST(wal_bytes AS float)
    FROM pg_stat_statements JOIN pg_database ON dbid = oid WHERE datname <> current_database()
    ORDER BY 3 DESC LIMIT 8"""


def floor(rig, size=20_000):
    """PostgreSQL's part of each hot path: its CPU, and the statements that take it."""
    paths = {
        "Single parks, with the scheduling done meanwhile": partial(park, way=SINGLY),
        "Parks in batches, with the scheduling done meanwhile": partial(park, way=IN_BATCHES),
        "Holds of 1 KiB in batches, one to an aggregate": partial(hold, each=1),
        "Claim and settle, pushed": drain,
        "Claim and settle, pulled": partial(drain, worker="bare"),
        "Claim and settle, pulled, 1 KiB each": partial(drain, worker="bare", carrying=True),
    }
    # On a PostgreSQL of its own, so that the other benchmarks run without the extension.
    settings = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track_planning": "on"}
    with _Watched(rig.rounds, **settings) as watched:
        sql(watched.postgres.url(), "CREATE EXTENSION pg_stat_statements")
        for work, path in paths.items():
            [figures] = watched.in_turn(partial(path, watched, size))
            report(f"{work}: PostgreSQL's CPU an item", figures["database"], unit="µs")
            report("  so one core of it could do; Layby did", 1e6 / figures["database"], figures["rate"])
            print(
                "     µs an item  WAL B an item   calls  the last round's statements, less binding and commit"
            )
            for statement, calls, microseconds, wal in watched.statements:
                print(f"{microseconds / size:15.1f}{wal / size:15.0f}{calls:8}  {statement}", flush=True)


class _Watched(Rig):
    def measure(self, *arguments):
        sql(self.postgres.url(), "SELECT pg_stat_statements_reset()")
        figures = super().measure(*arguments)
        self.statements = sql(self.postgres.url(), _STATEMENTS)
        return figures
