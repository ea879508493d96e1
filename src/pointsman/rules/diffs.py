"""The difference between two texts, as the lines of a unified diff."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import pairwise

NO_FINAL_NEWLINE = "\\ No newline at end of file"
_MOST_PAIRS = 90_000  # of lines, in one stretch: difflib's time grows faster than this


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
    """Gives difflib only the stretches between lines that are unique, so that no text can stall it."""

    def __init__(self, one: list[str], other: list[str]) -> None:
        super().__init__(None, one, other)
        self._one, self._other = one, other

    def get_matching_blocks(self) -> list[Match]:
        one, other, blocks = self._one, self._other, list[Match]()
        ends = [(-1, -1), *_anchors(one, other), (len(one), len(other))]
        for (a, b), (a_end, b_end) in pairwise(ends):
            found = [
                Match(a + 1 + i, b + 1 + j, size)
                for i, j, size in _matches(one[a + 1 : a_end], other[b + 1 : b_end])
            ]
            for block in (*found, Match(a_end, b_end, int(a_end < len(one)))):
                last = blocks[-1] if blocks else None
                if last and (last.a + last.size, last.b + last.size) == block[:2]:
                    blocks[-1] = last._replace(size=last.size + block.size)
                elif block.size:
                    blocks.append(block)
        return [*blocks, Match(len(one), len(other), 0)]


def _matches(one: list[str], other: list[str]) -> Iterator[tuple[int, int, int]]:
    if not (one and other):
        return
    start = _alike(one, other)
    end = _alike(one[start:][::-1], other[start:][::-1])
    left, right = one[start : len(one) - end], other[start : len(other) - end]
    yield 0, 0, start
    if 0 < len(left) * len(right) <= _MOST_PAIRS:
        for a, b, size in SequenceMatcher(None, left, right).get_matching_blocks():
            yield start + a, start + b, size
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
