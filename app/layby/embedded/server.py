"""The embedded PostgreSQL of one data folder: one Layby at a time, reached only by a private socket."""

import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from layby.embedded.cluster import SUPERUSER, Cluster, opened
from layby.errors import StartupError

URL_FILE = "database-url"  # in the data folder while the server runs, for psql and pg_dump
_PORT = 5432  # only names the socket
_CHARACTER_CLASSES = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"


@dataclass(frozen=True)
class EmbeddedPostgres:
    url: str
    running: Callable[[], bool]


@contextmanager
def embedded_postgres(data_dir: Path) -> Iterator[EmbeddedPostgres]:
    with ExitStack() as stack:
        try:
            server = _start(data_dir.resolve(), stack)
        except OSError as error:
            raise StartupError(f"The embedded PostgreSQL could not start: {error}") from error
        yield server


def _start(data_dir: Path, stack: ExitStack) -> EmbeddedPostgres:
    # Layby alone holds the first lock. PostgreSQL's processes inherit the second, so after a kill -9 it
    # stays held until the last of them has gone.
    stack.enter_context(_locked(data_dir / "layby.lock", 1, f"Another Layby is already using {data_dir}."))
    in_use = stack.enter_context(
        _locked(data_dir / "postgres.lock", 60, f"An earlier PostgreSQL is still running in {data_dir}.")
    )
    cluster = stack.enter_context(closing(Cluster(data_dir / "postgres", [in_use], [data_dir / URL_FILE])))
    if not cluster.folder.exists():
        cluster.create(f"--lc-ctype={_CHARACTER_CLASSES}")
    cluster.start(listen_addresses="", port=_PORT, fsync="on", log_checkpoints="off")
    url = f"postgresql://{SUPERUSER}@/postgres?host={cluster.socket_folder}&port={_PORT}"
    (data_dir / URL_FILE).write_text(url + "\n")
    return EmbeddedPostgres(url, cluster.running)


@contextmanager
def _locked(path: Path, patience_s: float, refusal: str) -> Iterator[int]:
    deadline = time.monotonic() + patience_s
    with opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StartupError(refusal) from None
                time.sleep(0.02)
        yield descriptor
