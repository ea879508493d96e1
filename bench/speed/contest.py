"""Pointsman, the floor and the peers, each in a long-lived process of its own, taking turns."""

import json
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench.speed.run import ROOT
from tests.support.outside import python_with


@dataclass(frozen=True)
class Side:
    name: str
    module: str
    ways: tuple[str, ...] = ("tasks",)
    pins: tuple[str, ...] = ()

    @property
    def label(self):
        return f"{self.name} {self.pins[0].partition('==')[2]}" if self.pins else self.name

    def python(self):
        return (
            python_with("+".join(self.pins).replace("==", "-"), *self.pins) if self.pins else sys.executable
        )


_BOTH = ("threads", "tasks")
POINTSMAN, FLOOR = Side("Pointsman", "pointsman"), Side("Two plain commits", "floor")
DBOS = Side("DBOS", "dbos", _BOTH, ("dbos==3.9.0",))
PEERS = (
    Side("agentbarrier", "agentbarrier", _BOTH, ("agentbarrier==1.1.0",)),
    Side("ctrlrun", "ctrlrun", _BOTH, ("ctrlrun==0.12.2",)),
    DBOS,
    Side("LangGraph", "langgraph", _BOTH, ("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2")),
)


@dataclass
class Turn:
    times: list[float]
    seconds: float
    cpu: float


class Entrant:
    """One side, in one of its ways of having many callers."""

    def __init__(self, side, way, process):
        self.side, self.way, self._process = side, way, process
        self.turns = []

    def _ask(self, order):
        """It is stopped between turns, so that what it does in the background costs its own time."""
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"{self.side.label} ({self.way}) ended; its error is above.")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(answer)

    def turn(self, callers, seconds):
        return Turn(**self._ask({"callers": callers, "seconds": seconds}))

    def pragmas(self):
        journal, synchronous = self._ask("pragmas")
        return journal.upper(), ("OFF", "NORMAL", "FULL", "EXTRA")[synchronous]

    def median_ms(self):
        return 1000 * statistics.median(each for turn in self.turns for each in turn.times)

    def rate(self):
        return statistics.median(len(turn.times) / turn.seconds for turn in self.turns)

    def cpu_ms(self):
        return 1000 * statistics.median(turn.cpu / len(turn.times) for turn in self.turns)


@contextmanager
def entered(side, way, location, under=()):
    command = [*under, side.python(), "-m", "bench.speed.sides", side.module, way, location]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield Entrant(side, way, child)
        finally:
            child.send_signal(signal.SIGCONT)


@contextmanager
def contest(sides, new_location, *, callers, rounds, turn_s, warm_up_s):
    """Yields every entrant, once all have had their turns."""
    with ExitStack() as stack:
        entrants = [stack.enter_context(entered(s, way, new_location())) for s in sides for way in s.ways]
        for entrant in entrants:
            entrant.turn(callers, warm_up_s)
        for _ in range(rounds):
            for entrant in entrants:
                entrant.turns.append(entrant.turn(callers, turn_s))
        yield entrants
