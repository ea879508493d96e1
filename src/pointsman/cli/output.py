"""Writing for a terminal, a program or a spreadsheet."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from pointsman.core.text import spreadsheet_cell, visible, visible_json

View = dict[str, Any]
REFUSED, BAD_INPUT, WAITING = 1, 2, 3  # exit statuses


def at_terminal() -> bool:
    """Whether a person can be asked. Windows calls NUL a terminal, but opens it as a plain file."""
    if not sys.stdin.isatty():
        return False
    return sys.platform != "win32" or not isinstance(getattr(sys.stdin.buffer, "raw", None), io.FileIO)


def say(lines: Iterable[str], err: bool = False) -> None:
    """Every line is escaped here, so that no agent's text can act on the terminal or forge a line."""
    for line in lines:
        click.echo(visible(line), err=err)


def warn(text: str) -> None:
    say([f"Warning: {text}"], err=True)


def write_json(value: Any, indent: int | None = 2) -> None:
    click.echo(visible_json(value, indent))


def write_csv(cells: Iterable[Any]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerow(spreadsheet_cell(str(cell)) for cell in cells)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def field(name: str, lines: str | Iterable[str] | None) -> Iterator[str]:
    """Nothing, where there is no value."""
    for number, line in enumerate([lines] if isinstance(lines, str) else lines or ()):
        if line:
            yield f"  {name if number == 0 else '':<11}{line}"


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
