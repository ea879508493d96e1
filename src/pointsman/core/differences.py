"""The difference between two values, as lines."""

import difflib
import json
from collections.abc import Iterator
from typing import Any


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
    return json.dumps(value, ensure_ascii=False)
