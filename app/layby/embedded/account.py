"""The user that PostgreSQL runs as. It refuses to be root, so root lends it an existing account."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from layby.errors import StartupError


@dataclass(frozen=True)
class Account:
    """With no ids, the current user."""

    uid: int | None = None
    gid: int | None = None

    @classmethod
    def for_cluster(cls, folder: Path) -> "Account":
        if os.geteuid() != 0:
            return cls()
        if folder.exists() and (status := folder.stat()).st_uid != 0:
            return cls(status.st_uid, status.st_gid)
        for name in ("postgres", "nobody"):
            with suppress(KeyError):
                user = pwd.getpwnam(name)
                return cls(user.pw_uid, user.pw_gid)
        raise StartupError("PostgreSQL won't run as root, and there is no user postgres or nobody to run it.")

    def give(self, folder: Path) -> None:
        """Hand over a folder of Layby's own, with everything in it."""
        if self.uid is not None and self.gid is not None and folder.stat().st_uid != self.uid:
            for path in [*folder.rglob("*"), folder]:
                os.lchown(path, self.uid, self.gid)

    def path_to(self, folder: Path, descriptor: int) -> str:
        """An inherited descriptor leads to the folder even when its parents are closed to this account."""
        shortcut = f"/proc/self/fd/{descriptor}"
        return shortcut if self.uid is not None and os.path.exists(shortcut) else str(folder)

    def spawn(
        self, command: Sequence[str | Path], output: IO[bytes] | int, inherit: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            user=self.uid,
            group=self.gid,
            extra_groups=None if self.uid is None else [],
            cwd="/",
            env={"PATH": os.defpath, "LC_ALL": "C"},  # none of Layby's secrets, none of the user's PG*
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=inherit,
            start_new_session=True,  # Ctrl-C reaches only Layby, which needs its database to drain
        )
