"""Where the time of a node, or of a worker, goes, as py-spy samples it."""

import itertools
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

PY_SPY = Path(sys.executable).with_name("py-spy")
SHOWN = 20
_LOOP = "run (asyncio/runners.py)"


@contextmanager
def profiling(pid, folder):
    """Leaves collapsed stacks in the folder, which speedscope opens, and prints the busiest functions."""
    folder.mkdir(parents=True, exist_ok=True)
    path = next(path for n in itertools.count(1) if not (path := folder / f"{n}.txt").exists())
    path.touch()  # A node and its worker are sampled at once.
    command = [PY_SPY, "record", f"--pid={pid}", f"--output={path}", "--format=raw", "--rate=250"]
    with subprocess.Popen([*command, "--nonblocking"], stdout=subprocess.PIPE) as spy:
        spy.stdout.readline()  # it has attached
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    _summarise(path)


def _part(functions):
    """The package of the innermost function that has one. The standard library counts for its caller."""
    for function in reversed(functions[functions.index(_LOOP) + 1 :] if _LOOP in functions else functions):
        if found := re.search(r"\((layby/\w+|(?!json/|asyncio/)\w+)/", function):
            return found[1]
    return "the event loop"


def _summarise(path):
    own, within, parts = Counter(), Counter(), Counter()
    for line in path.read_text().splitlines():
        stack, _, samples = line.rpartition(" ")
        functions = re.sub(r":\d+\)", ")", stack).split(";")
        own[functions[-1] or "(the event loop)"] += int(samples)
        parts[_part(functions)] += int(samples)
        within.update(dict.fromkeys(filter(None, functions), int(samples)))
    shares = ", ".join(
        f"{part} {samples / own.total():.0%}" for part, samples in parts.most_common(SHOWN // 2)
    )
    print(f"Profile {path}, {own.total():,} samples. By package: {shares}")
    print("  In the function itself, and with what it calls:")
    for function, samples in own.most_common(SHOWN):
        print(f"  {samples / own.total():6.1%} {within[function] / own.total():6.1%}  {function}")
