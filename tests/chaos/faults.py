"""The seeded schedule of faults. One starts at each beat, so they overlap unless they share a target."""

import asyncio
import signal
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from tests.chaos.cluster import LEASE_SECONDS, NODES
from tests.chaos.subscribers import MOODS, UNITS

BEAT_SECONDS = 3
MOST_STARTS = 10


class Fault(NamedTuple):
    kind: str
    target: int | str
    seconds: float
    how: int | str | None = None


def schedule(count, random):
    """Every six in a row are one of each kind."""
    faults = []
    while len(faults) < count:
        hand = [
            Fault("kill", random.randrange(NODES), random.uniform(0, 3)),
            Fault("freeze", random.randrange(NODES), LEASE_SECONDS + random.uniform(0.5, 4)),
            Fault("crash", "postgresql", random.uniform(0, 2)),
            Fault("cut", random.randrange(NODES), random.uniform(0.05, 4)),
            Fault("skew", random.randrange(NODES), random.uniform(3, 6), random.choice([-600, 600, 86_400])),
            Fault("misbehave", random.choice(list(UNITS)), random.uniform(2, 6), random.choice(MOODS)),
        ]
        faults += random.sample(hand, len(hand))
    return faults[:count]


class Saboteur:
    def __init__(self, postgres, members, subscribers, say):
        self._postgres, self._members, self._subscribers, self._say = postgres, members, subscribers, say
        self._targets = defaultdict(asyncio.Lock)

    async def run(self, faults):
        """Returns once every fault has been mended."""
        async with asyncio.TaskGroup() as tasks:
            for number, fault in enumerate(faults, start=1):
                await asyncio.sleep(BEAT_SECONDS / 2)
                tasks.create_task(self._inflict(number, fault))
                await asyncio.sleep(BEAT_SECONDS / 2)
        self.require_no_deaths()

    def require_no_deaths(self, members=None):
        for member in members or self._members:
            assert member.node.process.poll() is None, f"a node died by itself:\n{member.node.log[-4000:]}"

    async def _inflict(self, number, fault):
        async with self._targets[fault.target]:
            how = "" if fault.how is None else f" ({fault.how})"
            self._say(f"fault {number}: {fault.kind} {fault.target}{how} for {fault.seconds:.1f} s")
            await getattr(self, f"_{fault.kind}")(fault)

    async def _kill(self, fault):
        member = self._members[fault.target]
        self.require_no_deaths([member])
        member.node.kill()
        await asyncio.sleep(fault.seconds)
        # A node refuses to start while the database is away, and a supervisor would start it again.
        for _ in range(MOST_STARTS):
            with suppress(RuntimeError):
                return await asyncio.to_thread(member.node.start)
        raise AssertionError(f"a node won't start:\n{member.node.log[-4000:]}")

    async def _freeze(self, fault):
        process = self._members[fault.target].node.process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(fault.seconds)
        process.send_signal(signal.SIGCONT)

    async def _crash(self, fault):
        await asyncio.to_thread(self._postgres.stop, "immediate")
        await asyncio.sleep(fault.seconds)
        await asyncio.to_thread(self._postgres.start)

    async def _cut(self, fault):
        wire = self._members[fault.target].wire
        wire.cut()
        await asyncio.sleep(fault.seconds)
        wire.mend()

    async def _skew(self, fault):
        clock = self._members[fault.target].clock
        clock.set(fault.how)
        await asyncio.sleep(fault.seconds)
        clock.set(0)

    async def _misbehave(self, fault):
        self._subscribers.moods[fault.target] = fault.how
        await asyncio.sleep(fault.seconds)
        del self._subscribers.moods[fault.target]
