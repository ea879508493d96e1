"""Turning a document into typed sections, with mistakes told in the writer's own words."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from pointsman.core.errors import Mistake, Path
from pointsman.core.spec import NAME, STEP_ID
from pointsman.core.text import DURATION, shorten, suggestion, visible

T = TypeVar("T")

_PATTERNS = {
    DURATION: "a duration with its unit, like 500ms, 30s, 10m, 1h or 7d",
    NAME: "a name of letters, digits and . @ + - _",
    STEP_ID: "a name of letters, digits, - and _",
}
_KINDS: list[tuple[type[inspect.Type], tuple[type, ...], str]] = [
    (inspect.StructType, (dict,), "a mapping"),
    (inspect.DictType, (dict,), "a mapping"),
    (inspect.ListType, (list,), "a list, like [a, b]"),
    (inspect.StrType, (str,), "text (quote it)"),
    (inspect.BoolType, (bool,), "true or false"),
    (inspect.IntType, (int,), "a whole number"),
    (inspect.FloatType, (int, float), "a number"),
    (inspect.LiteralType, (str, int, bool), ""),
]


def convert(document: Any, shape: type[T]) -> T:
    """Raises Mistake, with the path of the first thing that does not fit."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        _walk(document, inspect.type_info(shape), ())
        raise Mistake((), f"{error}.") from None


def _walk(value: Any, shape: inspect.Type, path: Path) -> None:
    choices = [_bare(each) for each in getattr(_bare(shape), "types", [shape])]
    if any(
        isinstance(c, inspect.AnyType) or (value is None and isinstance(c, inspect.NoneType)) for c in choices
    ):
        return
    fitting = [
        c for c in choices for kind, types, _ in _KINDS if isinstance(c, kind) and type(value) in types
    ]
    if not fitting:
        wanted = " or ".join(dict.fromkeys(filter(None, map(_words, choices))))
        wanted = wanted.replace("a whole number or a number", "a number")
        plain = ", with no quotes, commas or unit" if wanted.endswith("number") and type(value) is str else ""
        raise Mistake(path, f"expected {wanted}{plain}.")
    match fitting[0]:
        case inspect.StructType(fields=fields):
            _walk_section(value, {field.encode_name: field for field in fields}, path)
        case inspect.DictType(key_type=keys, value_type=values):
            for key, item in value.items():
                _walk(key, keys, (*path, key))
                _walk(item, values, (*path, key))
        case inspect.ListType(item_type=items) as bounds:
            _check_size(len(value), bounds.min_length, bounds.max_length, "items", path)
            for number, item in enumerate(value):
                _walk(item, items, (*path, number))
        case inspect.LiteralType(values=values) if value not in values or isinstance(
            value, bool
        ):  # True == 1
            raise Mistake(path, f"`{_shown(value)}` is not known. {suggestion(str(value), map(str, values))}")
        case inspect.StrType(pattern=pattern) as bounds:
            if pattern and not re.search(pattern, value):
                raise Mistake(path, f"`{_shown(value)}` is not {_words(bounds)}.")
            _check_size(len(value), bounds.min_length, bounds.max_length, "characters", path)
        case inspect.IntType() | inspect.FloatType() as bounds:
            _check_size(value, bounds.ge, bounds.le, "", path)


def _walk_section(value: dict[Any, Any], fields: dict[str, inspect.Field], path: Path) -> None:
    for key, item in value.items():
        if key not in fields:
            raise Mistake((*path, key), f"`{_shown(key)}` is not a known key. {suggestion(str(key), fields)}")
        _walk(item, fields[key].type, (*path, key))
    for name, field in fields.items():
        if field.required and name not in value:
            raise Mistake(path, f"`{name}` is missing. Add it.")


def _check_size(size: float, least: float | None, most: float | None, unit: str, path: Path) -> None:
    if least is not None and not size >= least:
        raise Mistake(path, f"expected at least {least:g} {unit}".rstrip() + ".")
    if most is not None and size > most:
        raise Mistake(path, f"expected at most {most:g} {unit}".rstrip() + ".")


def _bare(shape: inspect.Type) -> inspect.Type:
    return _bare(shape.type) if isinstance(shape, inspect.Metadata) else shape


def _words(shape: inspect.Type) -> str:
    if isinstance(shape, inspect.LiteralType):
        return "one of " + ", ".join(map(str, shape.values))
    if isinstance(shape, inspect.StrType) and shape.pattern:
        return _PATTERNS.get(shape.pattern, f"text that matches {shape.pattern}")
    return next((words for kind, _, words in _KINDS if isinstance(shape, kind)), "")


def _shown(value: Any) -> str:
    return visible(shorten(str(value), 60))
