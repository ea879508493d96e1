"""Where a task's track runs. Across, places are percentages, so that a drawing fits any screen."""

from itertools import pairwise
from typing import NamedTuple

from pointsman.engine.views import View

LANES = {"mainline": 34, "siding": 78, "depot": 122}
_MOST_STATIONS = 7
_TONES = {"submitted": "wait", "turned_back": "bad", "stop_passed": "good"}
_VERDICT_TONES = {"resolved": "good", "rolled_back": "wait", "blocked": "bad"}


class Station(NamedTuple):
    x: float
    y: int
    tone: str
    event: View | None  # None for a halt, which is not among the task's own entries

    @property
    def naming(self) -> tuple[str, str]:
        """Its name, and the kind of word that that is."""
        if self.event is None:
            return "halted", "entry"
        if self.event["type"] == "stop_passed":
            return self.event["stage"], "stop"
        state = self.event.get("verdict") or self.event.get("phase")
        return (state, "state") if state else (self.event["type"], "entry")


class Route(NamedTuple):
    stations: list[Station]
    rails: list[tuple[float, int, float, int]]


def route(events: list[View], track_now: str) -> Route:
    shown = [each for each in events if "track" in each and (tone(each) or each["type"] == "task_opened")]
    stops: list[tuple[str, str, View | None]] = [(each["track"], tone(each), each) for each in shown]
    if not stops or stops[-1][0] != track_now:
        stops.append((track_now, "bad", None))
    stops = stops[-_MOST_STATIONS:]
    gap = 86 / max(len(stops) - 1, 3)
    stations = [
        Station(round(7 + place * gap, 2), LANES[track], colour, event)
        for place, (track, colour, event) in enumerate(stops)
    ]
    rails = []
    for here, there in pairwise(stations):
        leaves, joins = round(here.x + gap * 0.3, 2), round(there.x - gap * 0.3, 2)
        rails += [(here.x, here.y, leaves, here.y), (leaves, here.y, joins, there.y)]
        rails.append((joins, there.y, there.x, there.y))
    return Route(stations, rails)


def tone(event: View) -> str:
    if event["type"] == "progressed" and event["phase"] == "undoing":
        return "bad"
    if event["type"] == "progressed" and event.get("proposal"):
        return "good"
    return _VERDICT_TONES.get(event.get("verdict", ""), _TONES.get(event["type"], ""))
