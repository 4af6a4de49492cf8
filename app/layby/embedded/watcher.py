"""A small process that cleans up after Layby, however Layby ends."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

# Its input closes when the parent is gone, even by kill -9. The last line read says what to stop.
_SCRIPT = """
trap '' HUP INT TERM
pid=
while read -r line; do pid=$line; done
[ -z "$pid" ] || kill -INT "$pid"
rm -rf -- "$@"
"""


class Watcher:
    def __init__(self, remove: Sequence[Path], inherit: Sequence[int]) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "layby-watcher", *remove],
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=inherit,
            start_new_session=True,
            text=True,
        )

    def guard(self, pid: int | None) -> None:
        print(pid or "", file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.communicate()
