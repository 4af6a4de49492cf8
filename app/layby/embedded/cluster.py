"""One PostgreSQL data folder, and the server that runs on it."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from layby.embedded.account import Account
from layby.embedded.binaries import find_binaries
from layby.embedded.watcher import Watcher
from layby.errors import StartupError

SUPERUSER = "layby"


class Cluster:
    """Every process it starts inherits the `hold` descriptors; `remove` are deleted when it ends."""

    def __init__(self, folder: Path, hold: Sequence[int] = (), remove: Sequence[Path] = ()) -> None:
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self._hold = hold
        self._account = Account.for_cluster(folder)
        self._server: subprocess.Popen[bytes] | None = None
        # Not TMPDIR, which may be closed to the account, or too long for a socket's 103 bytes.
        self.socket_folder = Path(tempfile.mkdtemp(prefix="layby-", dir="/tmp"))
        self._watcher = Watcher([self.socket_folder, *remove], hold)
        try:
            major = int((folder / "PG_VERSION").read_text()) if folder.exists() else None
            self.binaries = find_binaries(self._account, self.socket_folder, major)
            self._account.give(self.socket_folder)
        except BaseException:
            self.close()
            raise

    def create(self, *options: str) -> None:
        """Built beside its place and then renamed, so that an interruption leaves no half of a cluster."""
        draft = self.folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        common = (f"--username={SUPERUSER}", "--auth=trust", "--encoding=UTF8", "--locale=C")
        if self._spawn("initdb", draft, *common, *options).wait():
            raise self._failure("be set up")
        draft.rename(self.folder)

    def start(self, **settings: object) -> None:
        """Returns once it takes connections, which after a crash means when it has recovered."""
        settings = {"unix_socket_directories": self.socket_folder, "timezone": "UTC", **settings}
        self._server = self._spawn("postgres", self.folder, *(f"--{k}={v}" for k, v in settings.items()))
        self._watcher.guard(self._server.pid)
        while not self._ready(self._server.pid):
            if not self.running():
                raise self._failure("start")
            time.sleep(0.01)

    def running(self) -> bool:
        return self._server is not None and self._server.poll() is None

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is PostgreSQL's fast shutdown."""
        if self._server:
            self._server.send_signal(how)
            self._server.wait()
            self._server = None
            self._watcher.guard(None)

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self._watcher.close()

    def _spawn(self, program: str, folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
        self._account.give(folder)
        with self.log.open("ab") as log, opened(folder) as descriptor:
            path = self._account.path_to(folder, descriptor)
            command = [str(self.binaries / program), "-D", path, *arguments]
            return self._account.spawn(command, log, inherit=[descriptor, *self._hold])

    def _ready(self, pid: int) -> bool:
        with suppress(FileNotFoundError):
            lines = (self.folder / "postmaster.pid").read_text().split()
            return lines[:1] == [str(pid)] and lines[-1] == "ready"
        return False

    def _failure(self, action: str) -> StartupError:
        lines = self.log.read_text(errors="replace").splitlines()[-10:]
        causes = [line for line in lines if "FATAL" in line or "error" in line] or lines or ["no output"]
        return StartupError(f"The embedded PostgreSQL could not {action}: {causes[-1]} (see {self.log})")


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
