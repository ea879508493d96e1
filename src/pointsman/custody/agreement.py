"""Whether the record that an upstream shows of an action is the one that the ledger describes."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from pointsman.core.seen import hides_secret

Fields = dict[str, Any]


class Comparison(NamedTuple):
    """Each is a list of fields' names."""

    same: list[str]  # as the arguments say
    altered: list[str]  # not as the arguments say
    moved: list[str]  # other numbers of the recorded result, such as a total or a time, which differ now


def compare(args: Fields, recorded: Any, key: str, value: Any, whole: Any) -> Comparison:
    """`value` is the lookup's `value`, if it has one, and `whole` is the result from which that was taken."""
    asked, told = _flat(args), _flat(recorded) if isinstance(recorded, dict) else {}
    # An upstream may have its own name for an argument, which its reply then gave away.
    echoed = {name: item for name, item in told.items() if _echoes(item, asked)}
    expected, marks = echoed | asked, [each for each in (key, told.get("id")) if each]

    def against(record: Fields) -> Comparison:
        verdicts = {name: _same(item, record[name]) for name, item in expected.items() if name in record}
        numbers = (name for name in told.keys() - expected.keys() if _number(told[name]) is not None)
        return Comparison(
            [name for name, same in verdicts.items() if same],
            [name for name, same in verdicts.items() if same is False],
            sorted(name for name in numbers if name in record and _same(told[name], record[name]) is False),
        )

    def fit(record: Fields) -> tuple[bool, int, int, int]:
        same, altered, moved = against(record)
        is_named = key in record.values() or record.get("id") in marks
        return is_named, len(same) + len(altered), -len(altered), -len(moved)

    if isinstance(value, dict) and any(against(_flat(value))):
        return against(_flat(value))
    return against(max(_records(whole, {}), key=fit, default={}))


def _flat(fields: Fields, prefix: str = "") -> Fields:
    flat: Fields = {}
    for name, item in fields.items():
        flat |= _flat(item, f"{prefix}{name}.") if isinstance(item, dict) else {prefix + name: item}
    return flat


def _records(value: Any, around: Fields) -> Iterator[Fields]:
    """Each object in it, with the fields of those that hold it."""
    if isinstance(value, dict):
        yield (around := around | _flat(value))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _records(item, around)


def _echoes(item: Any, asked: Fields) -> bool:
    """Not 0, 1, true or an empty text, which are equal by chance."""
    return item not in (0, 1, "") and any(_same(each, item) for each in asked.values())


def _number(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _same(asked: Any, found: Any) -> bool | None:
    """As a person reads them: 5 is "5.00", and EUR is eur. None where the two cannot be compared."""
    if isinstance(asked, list) and isinstance(found, list):
        return len(asked) == len(found) and all(any(_same(a, f) is not False for f in found) for a in asked)
    if isinstance(asked, dict) and isinstance(found, dict):
        return all(_same(item, found[name]) is not False for name, item in asked.items() if name in found)
    if asked in (None, "") or hides_secret(asked) or {type(asked), type(found)} & {dict, list}:
        return None
    if isinstance(asked, bool) or isinstance(found, bool):
        asked, found = (int(each) if isinstance(each, bool) else each for each in (asked, found))
    if (number := _number(asked)) is not None and not (isinstance(asked, str) and asked.isdigit()):
        return number == _number(found)
    return str(asked).strip().casefold() == str(found).strip().casefold() or (
        number is not None and "." in str(found) and number == _number(found)
    )
