"""The difference between two texts, as the lines of a unified diff."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import pairwise

NO_FINAL_NEWLINE = "\\ No newline at end of file"
_MOST_PAIRS = 90_000  # of lines, in one stretch: difflib's time grows faster than this
_MOST_ANCHORED = 100_000  # lines between the first and the last difference; more are shown as replaced


def unified(old: str, new: str) -> Iterator[str]:
    """Always whole and true, though not always the shortest. Only a line feed ends a line."""
    one, other = (re.findall(r"[^\n]*\n|[^\n]+", side) for side in (old, new))
    for hunk in _Matcher(one, other).get_grouped_opcodes():
        (_, a, _, b, _), (_, _, a_end, _, b_end) = hunk[0], hunk[-1]
        yield f"@@ -{a + (a_end > a)},{a_end - a} +{b + (b_end > b)},{b_end - b} @@"
        for tag, a, a_end, b, b_end in hunk:
            if tag == "equal":
                yield from _signed(" ", one[a:a_end])
            else:
                yield from _signed("-", one[a:a_end])
                yield from _signed("+", other[b:b_end])


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield NO_FINAL_NEWLINE


class _Matcher(SequenceMatcher[str]):
    """Only groups the matches into hunks."""

    def __init__(self, one: list[str], other: list[str]) -> None:
        super().__init__()
        self._blocks: list[Match] = []
        for block in map(Match._make, _matches(one, other)):
            last = self._blocks[-1] if self._blocks else None
            if last and (last.a + last.size, last.b + last.size) == block[:2]:
                self._blocks[-1] = last._replace(size=last.size + block.size)
            elif block.size:
                self._blocks.append(block)
        self._blocks.append(Match(len(one), len(other), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _matches(one: list[str], other: list[str], anchored: bool = False) -> Iterator[tuple[int, int, int]]:
    """difflib gets only short stretches between lines that are unique, so that no text can stall it."""
    start = _alike(one, other)
    end = _alike(one[start:][::-1], other[start:][::-1])
    left, right = one[start : len(one) - end], other[start : len(other) - end]
    yield 0, 0, start
    if 0 < len(left) * len(right) <= _MOST_PAIRS:
        for a, b, size in SequenceMatcher(None, left, right).get_matching_blocks():
            yield start + a, start + b, size
    elif left and right and not anchored and len(left) + len(right) <= _MOST_ANCHORED:
        for (a, b), (a_end, b_end) in pairwise([(-1, -1), *_anchors(left, right), (len(left), len(right))]):
            for i, j, size in _matches(left[a + 1 : a_end], right[b + 1 : b_end], anchored=True):
                yield start + a + 1 + i, start + b + 1 + j, size
            yield start + a_end, start + b_end, int(a_end < len(left))
    yield len(one) - end, len(other) - end, end


def _alike(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(one), len(other)))


def _anchors(one: list[str], other: list[str]) -> list[tuple[int, int]]:
    """The longest series of lines that each side has once, and in the same order."""
    left, right = Counter(one), Counter(other)
    places = {line: b for b, line in enumerate(other) if left[line] == right[line] == 1}
    tails: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((a, places[line]) for a, line in enumerate(one) if line in places):
        length = bisect_left(tails, pair[1], key=lambda tail: tail[1])
        previous[pair] = tails[length - 1] if length else None
        tails[length : length + 1] = [pair]
    series, last = [], tails[-1] if tails else None
    while last:
        series.append(last)
        last = previous[last]
    return series[::-1]
