"""Values as people type them."""

import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pointsman.core.errors import BadInput
from pointsman.core.text import DURATION, millis


def path(text: str) -> Path:
    """No shell expands `~` in --config=~/x, or in an MCP client's list of arguments."""
    return Path(os.path.expanduser(text))


def moment(text: str) -> int:
    """A length of time ago, or a date and time, which is UTC unless it says otherwise."""
    if re.match(DURATION, text):
        return time.time_ns() // 1_000_000 - millis(text)
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        forms = "2h, 2031-03-01 or 2031-03-01T14:00+08:00"
        raise BadInput(f"`{text}` is not a time. Write it like {forms}.") from None
    return round(given.replace(tzinfo=given.tzinfo or UTC).timestamp() * 1000)


def json_value(text: str, name: str) -> Any:
    from pointsman.core.canonical import parse_json  # `hook` loads this module before it can block on a fault

    try:
        value = parse_json(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}. Text needs double quotes, which the shell must not take.") from None
    if type(value) in (int, float) and (sent := json.dumps(value)) != text.strip():
        raise BadInput(
            f"{name}: {text.strip()} would be sent as {sent}. Write that, or give text double quotes, "
            "which the shell must not take."
        )
    return value


def items(given: Iterable[str]) -> tuple[str, ...]:
    """Of an option that may be repeated, or hold several with commas."""
    return tuple(dict.fromkeys(item.strip() for each in given for item in each.split(",")))


def quoted(word: object) -> str:
    """As it is typed in this system's shell."""
    return subprocess.list2cmdline([str(word)]) if os.name == "nt" else shlex.quote(str(word))
