"""Comparing the values of `once_per`, `resource` and `per` as people read them."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from pointsman.core.canonical import canonical
from pointsman.core.expressions import Variables
from pointsman.core.names import Names
from pointsman.core.text import without_invisible
from pointsman.core.tools import ToolName

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,999}")


def as_read(value: Any, any_case: bool = False) -> Any:
    """42, "42", " 42" and [42] all give "42". "042" stays as it is."""
    if isinstance(value, dict):
        return {name: as_read(item, any_case) for name, item in value.items()}
    if isinstance(value, list):
        items = [as_read(item, any_case) for item in value]
        return items[0] if len(items) == 1 else items
    if not isinstance(value, str):
        return None if value is None else canonical(value).decode()
    text = without_invisible(value).strip()
    return unicodedata.normalize("NFC", text.casefold() if any_case else text)


def as_first_stored(value: Any) -> list[Any]:
    """The forms in which version 1, which compared values exactly, is likely to have seen this one."""
    forms = [value, as_read(value), _with_numbers(as_read(value))]
    return forms + [[form] for form in forms if not isinstance(form, list)]


def _with_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return int(value) if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value) else value


def for_keys(variables: Variables, tool: ToolName, names: Names) -> Variables:
    """A key that reads `tool` must not change with the tool's name."""
    if (original := names.original(tool)) == tool:
        return variables
    return variables.plus(tool={"name": original.name, "upstream": original.upstream})


def business_keys(
    keyed: Callable[..., str], once_per: Any, variables: Variables, tool: ToolName, names: Names
) -> tuple[str, str]:
    """The key, and its lower-case form if that differs. Raises ExpressionError."""
    value, identity = for_keys(variables, tool, names).value(once_per), str(names.original(tool))
    exact, caseless = as_read(value), as_read(value, any_case=True)
    return keyed("once", identity, exact), "" if caseless == exact else keyed("once", identity, caseless)
