"""A wall clock of one node's own, by libfaketime."""

import subprocess

from tests.support.programs import require


class Clock:
    """Start the node with `**clock.environment`. It follows `set` within a second."""

    def __init__(self, file, seconds=0):
        self._file = file
        self.set(seconds)
        # The `faketime` command would stand between the node and its signals, so only its library is used.
        library = subprocess.check_output([require("faketime"), "-m", "now", "printenv", "LD_PRELOAD"])
        self.environment = {
            "LD_PRELOAD": library.decode().strip(),
            "FAKETIME_TIMESTAMP_FILE": file,
            "FAKETIME_CACHE_DURATION": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,
            "NO_FAKE_STAT": 1,
        }

    def set(self, seconds):
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.rename(self._file)
