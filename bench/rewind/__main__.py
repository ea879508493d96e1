"""make bench-rewind [ARGS='COUNT --first SEED --wild']"""

import argparse
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from bench.rewind.history import History, check
from bench.rewind.workplace import Workplace

_PER_STORE = 50
_KILL_EVERY = 20  # one history in so many has a kill during a call, and another one during its rewind
_TIMED_ACTIONS = 200
_MOST_RATIO = 10


@contextmanager
def _workplace():
    with (
        tempfile.TemporaryDirectory(prefix="pointsman-rewind-") as home,
        Workplace(Path(home).resolve()) as place,
    ):
        yield place


def _ratio():
    """Only the time of the calls that succeed counts as making them. All of the rewind counts."""
    with _workplace() as place:
        history, making_s = History(place, seed=0), 0.0
        while history.actions < _TIMED_ACTIONS:
            call, began = history.choose_call(), time.monotonic()
            making_s += (history.call(*call) == "succeeded") * (time.monotonic() - began)
        began = time.monotonic()
        history.rewind()
        rewinding_s, is_back = time.monotonic() - began, place.real.state() == place.start.state()
    print(
        f"{_TIMED_ACTIONS} actions took {making_s:.1f} s to make and {rewinding_s:.1f} s to rewind: "
        f"a ratio of {rewinding_s / making_s:.2f}. The start is {'back' if is_back else 'NOT back'}.",
        flush=True,
    )
    return is_back and rewinding_s < _MOST_RATIO * making_s


def _histories(seeds, wild):
    done = wrong = actions = kills = edits = 0
    for start in range(0, len(seeds), _PER_STORE):
        with _workplace() as place:
            for seed in seeds[start : start + _PER_STORE]:
                turn = seed % _KILL_EVERY
                history, faults = check(place, seed, wild=wild, kill_call=turn == 7, kill_rewind=turn == 17)
                done, wrong, actions = done + 1, wrong + bool(faults), actions + history.actions
                edits += sum(each[0] == "person" for each in history.told)
                if faults:
                    print(f"Seed {seed}:", *history.told, *faults, sep="\n  ", flush=True)
            kills += place.kills
        print(
            f"{done:,} histories, {actions:,} actions, {edits:,} edits, {kills} kills: {wrong} wrong.",
            flush=True,
        )
    return not wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000, help="How many histories.")
    parser.add_argument("--first", type=int, default=0, help="The first seed. With 0, a rewind is timed too.")
    parser.add_argument("--wild", action="store_true", help="The person edits, commits and pushes anything.")
    given = parser.parse_args()
    is_quick = given.first != 0 or given.wild or _ratio()
    return not (_histories(range(given.first, given.first + given.count), given.wild) and is_quick)


sys.exit(main())
