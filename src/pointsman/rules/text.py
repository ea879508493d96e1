"""Text that people read and type."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from pointsman.rules.errors import BadInput

DURATION = r"^(\d+(\.\d+)?(ms|s|m|h|d))+$"
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
# A formula, also after a semicolon, which parts cells in many countries; a number that would be altered.
_NOT_TEXT = re.compile(r"(?:^|(?<=;))(?=[ \"]*[-=+@－＝＋＠﹣﹦﹢﹫])|^(?=(?:0\d+|\d{12,}|\d+[eE]\d+)$)")
_BEYOND_PLAIN = re.compile(r"[^\x20-\x7e]")
# Unicode counts these as letters, marks or symbols, yet they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_FOR_EVER_MS = 36_500 * _UNIT_MS["d"]  # anything longer would put a deadline off the calendar


def visible(text: str) -> str:
    """Escape whatever could hide, reorder or overwrite text on a screen. Line ends are escaped too."""
    return _BEYOND_PLAIN.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if unicodedata.category(character)[0] not in "CZ" and not _BLANK.match(character):
        return character
    return json.dumps(character)[1:-1]


def without_invisible(text: str) -> str:
    """Drop what draws nothing. Spaces and line ends stay."""
    return _BEYOND_PLAIN.sub(lambda match: "" if _draws_nothing(match[0]) else match[0], text)


def _draws_nothing(character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cf") and character not in "\t\n\v\f\r"
    return is_control or bool(_BLANK.match(character))


def visible_json(value: Any, indent: int | None = None) -> str:
    """JSON that parses back to `value` and hides nothing."""
    lines = json.dumps(value, ensure_ascii=False, indent=indent).split("\n")
    return "\n".join(map(visible, lines))


def spreadsheet_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula, or rounding an ID."""
    return _NOT_TEXT.sub("'", visible(text))


def shorten(text: str, characters: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= characters else text[: characters - 1] + "…"


@lru_cache(maxsize=1024)
def millis(duration: str) -> int:
    if not re.match(DURATION, duration):
        raise BadInput(f"{duration!r} is not a duration; write it like 500ms, 30s, 10m, 1h or 7d")
    parts = re.findall(r"([\d.]+)([a-z]+)", duration)
    return round(min(sum(float(number) * _UNIT_MS[unit] for number, unit in parts), _FOR_EVER_MS))


def span(milliseconds: int) -> str:
    """A rough length of time, such as 59m."""
    for unit, size in _UNIT_MS.items():
        if milliseconds >= 2 * size and unit != "ms":
            return f"{milliseconds // size}{unit}"
    return f"{max(milliseconds, 0) // 1000}s"


def exact_span(milliseconds: int) -> str:
    """In the largest unit that leaves nothing over, such as 90m."""
    return next(
        f"{milliseconds // size}{unit}" for unit, size in _UNIT_MS.items() if milliseconds % size == 0
    )


def timestamp(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists a few."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(name.lower(), names, 1):
        return f"Did you mean `{nearest[0]}`?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:24])}{', …' if len(names) > 24 else ''}."


def difference(before: Any, after: Any) -> list[str]:
    """Only what differs, each line under the path of its value."""
    old, new = (list(_flat(value, "")) for value in (before, after))
    lines = difflib.unified_diff(old, new, n=0, lineterm="")
    return [f"{line[0]} {line[1:]}" for line in list(lines)[2:] if not line.startswith("@@")]


def _flat(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) and (value or not path):
        for key in sorted(value):
            name = key if key.replace("/", "").replace("-", "").isidentifier() else _compact(key)
            yield from _flat(value[key], f"{path}.{name}" if path else name)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield from (f"{path}: {_compact(item)}" for item in value)
    else:
        yield f"{path}: {_compact(value)}"


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
