"""How large a run is, and how things are timed in turns."""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
CALLERS = 64


@dataclass(frozen=True)
class Run:
    scratch: Path
    stored: int = 1_000_000
    served: int = 100_000
    length: float = 1.0
    peers: bool = True

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def times(self, count):
        return max(1, round(count * self.length))


async def median_ms(calls, rounds, each_turn=1):
    """Of each call. They take turns, so that a disk's or a neighbour's moods reach each alike."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, took in zip(calls, times, strict=True):
            for _ in range(each_turn):
                began = time.perf_counter()
                await call()
                took.append(1000 * (time.perf_counter() - began))
    return [statistics.median(took[len(took) // 10 :]) for took in times]  # the first tenth warms up
