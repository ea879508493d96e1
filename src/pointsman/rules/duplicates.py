"""When two calls are the same thing: business keys as people read them, and twins, which may be."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from pointsman.rules.actions import ActionRecord, Call
from pointsman.rules.canonical import canonical
from pointsman.rules.expressions import Variables
from pointsman.rules.limits import LIMITS
from pointsman.rules.policy import Policy
from pointsman.rules.spec import Contract
from pointsman.rules.text import without_invisible
from pointsman.rules.tools import Names, ToolName

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,999}")
MOST_TWINS = 8  # that are recorded and shown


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


def twins_of(
    call: Call,
    policy: Policy,
    now: int,
    in_doubt: Iterable[ActionRecord],
    last_identical: ActionRecord | None,
    same_but_for_case: Iterable[ActionRecord],
) -> dict[str, str]:
    """Each twin's ID, with the reason in words. `last_identical` is the last such request that was sent."""
    contract, twins = policy.contract(call.tool), {}
    if call.read:
        return {}
    if last_identical and not (contract.idempotent or contract.repeats_are_meant):
        recent = now - (last_identical.settled or 0) < LIMITS.retry_held_ms
        if last_identical.failed_unproven and recent:
            why = f"The same call ended in an error as {last_identical.id}, which may have taken effect."
            twins[last_identical.id] = why
    for other in same_but_for_case if not call.repeats else ():
        if other.holds_business_key and other.business_key != call.business_key:
            twins[other.id] = f"Its `once_per` value is that of {other.id}, but for letter case."
    for other in in_doubt:
        if not other.call.read and (what := _shared(call, other.call, contract, policy)):
            twins[other.id] = f"Nobody knows whether {other.id} took effect, and it {what}."
    return twins


def _shared(call: Call, other: Call, contract: Contract, policy: Policy) -> str:
    same_tool = policy.names.same(call.tool, other.tool)
    if contract.resource is not None and (other.resource or not same_tool):
        same = as_read(call.resource, any_case=True) == as_read(other.resource, any_case=True)
        return "has the same resource" if same and call.resource else ""
    if contract.once_per is not None or contract.repeats_are_meant:
        return ""
    return "is this agent's call of the same tool" if same_tool and call.agent == other.agent else ""
