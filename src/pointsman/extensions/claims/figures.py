"""Finding a figure in a JSON, CSV or Markdown file, and the figures of a whole document."""

import csv
import io
import re
import unicodedata
from decimal import Decimal
from typing import Any

from pointsman.rules.text import shorten

_NUMBER = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?"
_SIGNED = re.compile(rf"(?<![A-Za-z\d.])(?:(?<!\w)-)?(?:{_NUMBER})(?:,\d+)?%?")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "千": 3, "万": 4, "百万": 6, "千万": 7, "亿": 8}
_SCALE = f"({'|'.join(sorted(_SCALES, key=len, reverse=True))})(?![a-z米克瓦卡])"  # 千米 is a unit
_SCALED = re.compile(rf"((?<![A-Za-z\d%-])-)?({_NUMBER})(?:\s?{_SCALE})?")
_LIST_MARK = re.compile(r"^[ \t#>]*\d+(?:[.)][ \t]|、)", re.MULTILINE)
_LINK_TARGET = re.compile(r"\]\([^)]*\)")


class NotThere(Exception):
    """The place does not exist, or does not hold one clear number."""


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def _name(text: str) -> str:
    return " ".join(_plain(text).strip().strip("*_`").casefold().split())


def readings(cell: str, comma_is_decimal: bool = False) -> list[Decimal]:
    """What a written number may be claimed as: 98% is 98, and also 0.98."""
    text = re.sub(r"[$€£¥*_`]|^\s*\+|(?<=\d)['’](?=\d{3})", "", _plain(cell)).strip()
    digits = re.sub(r"(?<=\d) (?=\d{3})", "", text.removesuffix("%").strip())
    if comma_is_decimal and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", digits):
        raise NotThere(f"`{digits}` may be a thousand or a decimal. Save the file with commas between cells")
    if comma_is_decimal and re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+|-?\d{1,3}(\.\d{3}){2,}", digits):
        digits = digits.replace(".", "").replace(",", ".")
    if digits.startswith(("0,", "-0,")) or not re.fullmatch(
        rf"-?(?:{_NUMBER}|\.\d+)(?:[eE][+-]?\d{{1,3}})?", digits
    ):
        raise NotThere(f"`{shorten(cell.strip(), 40)}` is not a number written like 1234.5")
    number = Decimal(digits.replace(",", ""))
    return [number, number / 100] if text.endswith("%") else [number]


def in_json(document: Any, pointer: str) -> list[Decimal]:
    """`pointer` is a JSON Pointer."""
    for part in pointer.removeprefix("/").split("/") if pointer else ():
        part = part.replace("~1", "/").replace("~0", "~")
        children = (
            {str(n): item for n, item in enumerate(document)} if isinstance(document, list) else document
        )
        if not isinstance(children, dict) or part not in children:
            raise NotThere(f"it has no `{part}`")
        document = children[part]
    if type(document) not in (int, float, str):
        raise NotThere("that is not a number")
    return readings(str(document))


def in_csv(text: str, place: str) -> list[Decimal]:
    """The separator is the one under which the column exists."""
    for separator in ",;\t":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise NotThere(f"it is not CSV ({error})") from None
        if (cell := _cell([rows], place)) is not None:
            return readings(cell, comma_is_decimal=separator != ",")
    raise NotThere(f"it has no column `{place.rpartition('/')[2]}`")


def in_markdown(text: str, place: str) -> list[Decimal]:
    """A table's cell, as ROW/COLUMN; or else the number that follows a label, wherever the label stands."""
    blocks = re.split(r"\n[ \t]*\n", "\n".join(text.splitlines()))
    tables = [[line.strip().strip("|").split("|") for line in b.split("\n") if "|" in line] for b in blocks]
    if "/" in place and (cell := _cell(tables, place)) is not None:
        return readings(cell)
    label = re.compile(rf"(?<![a-z0-9]){re.escape(_name(place))}(?![a-z])(?!(?<=\d)\d)")
    lines = [_name(line) for line in text.splitlines()]
    numbers = (_SIGNED.search(line, at.end()) for line in lines for at in label.finditer(line))
    found = [readings(number[0]) for number in numbers if number]
    if not found or not place.strip():
        raise NotThere(f"no number follows `{place}`")
    if any(each[0] != found[0][0] for each in found):
        raise NotThere(f"different numbers follow `{place}`. Choose a longer label")
    return found[0]


def _cell(tables: list[list[list[str]]], place: str) -> str | None:
    """None where no table has the column. A row is named by any of its other cells."""
    row_name, _, column = map(_name, place.rpartition("/"))
    cells, has_column = [], False
    for rows in tables:
        names = [[_name(cell) for cell in row] for row in rows]
        top = next((n for n, row in enumerate(names) if column in row and len(row) > 1), None)
        if top is None:
            continue
        if names[top].count(column) > 1:
            raise NotThere(f"two columns are named `{column}`")
        has_column, at = True, names[top].index(column)
        for row, named in zip(rows[top + 1 :], names[top + 1 :], strict=True):
            if row_name in named[:at] + named[at + 1 :]:
                if any(named[len(names[top]) :]):
                    raise NotThere(f"the row `{row_name}` has more cells than the heading")
                cells.append(row[at] if at < len(row) else "")
    if has_column and (not row_name or len({cell.strip() for cell in cells}) != 1):
        raise NotThere(f"{len(cells) or 'no'} rows are named `{row_name}`. Write the place as ROW/COLUMN")
    return cells[0] if has_column else None


def figures_of(text: str) -> dict[Decimal, int]:
    """Each number in a document, with its first line. 1.2 million and 120万 are the same number."""
    figures: dict[Decimal, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        # Not NFKC first: it would turn a Chinese comma between two numbers into a thousands mark.
        line = _plain(_LINK_TARGET.sub("]", _LIST_MARK.sub("", line)).replace("，", " "))
        for sign, digits, scale in _SCALED.findall(line):
            figures.setdefault(
                Decimal(sign + digits.replace(",", "")) * 10 ** _SCALES.get(scale, 0), line_number
            )
    return figures
