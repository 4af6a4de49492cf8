import signal
import subprocess
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import psycopg

from layby.embedded.cluster import SUPERUSER, Cluster
from tests.support.programs import free_port

STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Postgres:
    """A throwaway cluster on a loopback port: `with Postgres(fsync=True, work_mem="8MB") as postgres`."""

    def __init__(self, fsync=False, standby_of=None, **settings):
        self.primary = standby_of
        self.port = free_port()
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "fsync": "on" if fsync else "off",
            "max_connections": 200,
            **settings,
        }

    def __enter__(self):
        scratch = Path(tempfile.mkdtemp(prefix="layby-test-"))
        self.cluster = Cluster(scratch / "postgres", remove=[scratch])
        self.binaries = self.cluster.binaries
        if self.primary is None:
            self.cluster.create("--no-sync", "--lc-ctype=C.UTF-8")
        else:
            copy = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", self.primary.url()]
            subprocess.run(
                [self.binaries / "pg_basebackup", "--pgdata", self.cluster.folder, *copy], check=True
            )
        self.start()
        return self

    def __exit__(self, *_):
        with closing(self.cluster):
            self.stop("immediate")

    @property
    def pid(self):
        return int((self.cluster.folder / "postmaster.pid").read_text().split()[0])

    def start(self):
        self.cluster.start(**self.settings)

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self.cluster.stop(STOP_SIGNALS[mode])

    def promote(self):
        assert sql(self.url(), "SELECT pg_promote()") == [(True,)]

    def url(self, database="postgres"):
        return f"postgresql://{SUPERUSER}@127.0.0.1:{self.port}/{database}"

    def create_database(self, template_url=None, options=""):
        """The URL of a new database: empty, or a copy of another."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        template = _database_name(template_url) if template_url else "template0"
        sql(self.url(), f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return self.url(name)

    def drop_database(self, url):
        sql(self.url(), f"DROP DATABASE {_database_name(url)} WITH (FORCE)")


def sql(url, statement, parameters=None):
    """Run one statement on a connection of its own, and return its rows, if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


def _database_name(url):
    return url.rpartition("/")[2]
