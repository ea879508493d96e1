"""Beside the floor and the peers: a lone write, 64 callers, and what each makes durable."""

import shutil

from bench.speed.contest import DBOS, FLOOR, PEERS, POINTSMAN, Entrant, contest, entered
from bench.speed.figures import Bar, Comparison, Figure, number
from bench.speed.run import CALLERS
from tests.support.outside import postgres_server


def _with_peers(run, *ours):
    return [*ours, *(PEERS if run.peers else ())]


def _new_file(run):
    return lambda: str(run.folder() / "store.db")


def _crowded(run):
    return {"callers": CALLERS, "rounds": run.times(5), "turn_s": run.length, "warm_up_s": run.length}


class Standings:
    """Each side in its best way, best side first."""

    def __init__(self, entrants, measure, highest_first=False):
        self._entrants, self._measure = sorted(entrants, key=measure, reverse=highest_first), measure
        self.scores = {}
        for entrant in self._entrants:
            self.scores.setdefault(entrant.side, measure(entrant))
        self._fsyncing = {each.side for each in entrants if each.pragmas()[1] in ("FULL", "EXTRA")}

    def best_peer(self, that_fsyncs=False):
        return next(s for s in self.scores if s in PEERS and (s in self._fsyncing or not that_fsyncs))

    def ratio_to(self, side):
        return self.scores[POINTSMAN] / self.scores[side]

    def comparison(self, title, unit):
        return Comparison(title, unit, [self._bar(side, score) for side, score in self.scores.items()])

    def _bar(self, side, score):
        ways = [f"{each.way} {number(self._measure(each))}" for each in self._entrants if each.side == side]
        note = "" if side in self._fsyncing else "no fsync"
        return Bar(side.label, score, note, detail=", ".join(ways) if len(ways) > 1 else "")


async def lone(run):
    turns = {"callers": 1, "rounds": run.times(20), "turn_s": 0.1, "warm_up_s": run.length}
    with contest(_with_peers(run, POINTSMAN, FLOOR), _new_file(run), **turns) as entrants:
        standings = Standings(entrants, Entrant.median_ms)
    yield standings.comparison("A lone write, median", "ms")
    yield Figure("Against two plain FULL commits", standings.ratio_to(FLOOR), "times", must=3, aim=1.5)
    if run.peers:
        durable, best = standings.best_peer(that_fsyncs=True), standings.best_peer()
        yield Figure(f"Against the best that fsyncs, {durable.name}", standings.ratio_to(durable), "times", 1)
        yield Figure(f"Against the best of all, {best.name}", standings.ratio_to(best), "times")


async def concurrent(run):
    with contest(_with_peers(run, POINTSMAN), _new_file(run), **_crowded(run)) as entrants:
        standings = Standings(entrants, Entrant.rate, highest_first=True)
    yield standings.comparison(f"Writes from {CALLERS} callers", "a second")
    yield Figure("Pointsman's CPU", entrants[0].cpu_ms(), "ms a write")
    if run.peers:
        rivals = {"that fsyncs": standings.best_peer(that_fsyncs=True), "of all": standings.best_peer()}
        for which, side in rivals.items():
            what = f"Against the best {which}, {side.name}"
            yield Figure(what, standings.ratio_to(side), "times", must=10, aim=20, at_least=True)


async def durability(run):
    if not (strace := shutil.which("strace")):
        yield "Skipped: counting calls of fsync needs strace."
        return
    for side in _with_peers(run, POINTSMAN, FLOOR):
        log = run.folder() / "calls"
        tracing = [strace, "--follow-forks", "--seccomp-bpf", "--trace=fsync,fdatasync", "--output", log]
        with entered(side, side.ways[0], _new_file(run)(), tracing) as entrant:
            entrant.turn(1, 0)
            before = log.read_text().count("sync(")
            writes = len(entrant.turn(1, run.length).times)
            syncs = log.read_text().count("sync(") - before
            journal, synchronous = entrant.pragmas()
        unit = f"fsyncs a write; journal_mode={journal}, synchronous={synchronous}"
        yield Figure(side.label, syncs / writes, unit)


async def postgres(run):
    with (
        postgres_server() as server,
        contest([POINTSMAN, DBOS], server.new_database, **_crowded(run)) as them,
    ):
        ours, theirs = them[0], max(them[1:], key=Entrant.rate)
    bars = [
        Bar(e.side.label, e.rate(), detail=f"{number(e.cpu_ms())} ms of CPU each") for e in (ours, theirs)
    ]
    yield Comparison(f"Writes from {CALLERS} callers, on PostgreSQL", "a second", bars)
    yield Figure("Against DBOS", ours.rate() / theirs.rate(), "times", aim=10, at_least=True)
