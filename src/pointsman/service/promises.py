"""What each tool is guaranteed, and what that promise rests on."""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict, get_args

from pointsman.rules.policy import Policy, strictest
from pointsman.rules.spec import Contract
from pointsman.rules.text import millis
from pointsman.rules.tools import ToolName

Fate = Literal["read", "allow", "held", "rules", "deny"]


class Promise(TypedDict):
    """The keys that may be absent are a write's."""

    tool: str
    upstream: str
    effect: str
    rulings: list[str]
    after_lost_reply: NotRequired[str]
    rests_on: NotRequired[list[str]]
    after_error: NotRequired[str]
    repeats: NotRequired[str]
    undo: NotRequired[str | None]
    budgets: NotRequired[list[str]]


def promise(policy: Policy, tool: ToolName) -> Promise:
    """Say how a tool's calls are decided, and what follows a repeat, a lost reply or an error."""
    contract, rules, budgets = policy.about(tool)
    rulings = [rule.then for _, rule in rules if rule.then]
    if not any(rule.when is True and rule.then for _, rule in rules):
        rulings.append("allow" if contract.effect == "read" else policy.spec.default)
    about = Promise(
        tool=tool.name, upstream=tool.upstream, effect=contract.effect, rulings=[*dict.fromkeys(rulings)]
    )
    if contract.effect == "write":
        about["after_lost_reply"], about["rests_on"] = after_lost_reply(contract)
        about["after_error"] = _after_error(contract)
        about["repeats"] = _repeats(contract)
        about["undo"] = contract.undo.tool if contract.undo else None
        about["budgets"] = [budget.name for budget in budgets]
    return about


def after_lost_reply(contract: Contract) -> tuple[str, list[str]]:
    """Say what is done, and what that rests on, following the rows of `rules.doubt.next_step`."""
    lookup, rests_on = contract.lookup, []
    looks = f"looks it up with {lookup.tool}; if absent, " if lookup else ""
    if lookup:
        rests_on.append("`found` being true only for this action's effect")
    if contract.idempotent:
        then = "sends it again"
        rests_on.append("a second run doing no more than the first")
    elif contract.key_arg and millis(contract.key_lifetime):
        then = "sends it again with the same key"
        rests_on.append(f"the upstream deduplicating on {contract.key_arg} for {contract.key_lifetime}")
    elif lookup and contract.settles_within:
        then = f"waits {contract.settles_within}, looks again, and only then sends it again"
        rests_on.append(
            f"every lost request having landed, and showing in the lookup, within {contract.settles_within}"
        )
    elif lookup:
        then = f"keeps looking, never sends it again, and asks a person after {contract.give_up_after}"
    else:
        then = "never sends it again, and asks a person (unknown_manual)"
    return looks + then, rests_on


def _after_error(contract: Contract) -> str:
    """Follows `rules.doubt`, and the holds on twins."""
    unless = "" if contract.failed_when is None else "no effect if `failed_when` holds; otherwise "
    if contract.once_per is not None or contract.key_arg or contract.lookup:
        return f"{unless}in doubt, as after a lost reply"
    retry = "runs" if contract.idempotent or not millis(contract.repeat_window) else "is held for a person"
    return f"{unless}failed, but may have taken effect; an identical retry {retry}"


def _repeats(contract: Contract) -> str:
    if contract.once_per is not None:
        keys = contract.once_per if isinstance(contract.once_per, list) else [contract.once_per]
        return "once per " + " and ".join(map(str, keys))
    if contract.idempotent or not millis(contract.repeat_window):
        return "runs again once the first has finished"
    return f"an identical call within {contract.repeat_window} is a duplicate"


def fates(policy: Policy, tools: Iterable[ToolName]) -> dict[Fate, list[str]]:
    """Sort tools by what becomes of a call to them."""
    names: dict[Fate, list[str]] = {fate: [] for fate in get_args(Fate)}
    for tool in tools:
        names[_fate(policy, tool)].append(tool.name)
    return names


def _fate(policy: Policy, tool: ToolName) -> Fate:
    contract, rules, _ = policy.about(tool)
    if any(rule.then and rule.when is not True for _, rule in rules):
        return "rules"
    fallback = "allow" if contract.effect == "read" else policy.spec.default
    ruling = strictest([rule.then for _, rule in rules if rule.then] or [fallback])
    if ruling == "allow" and contract.effect == "read":
        return "read"
    return "allow" if ruling == "allow" else "deny" if ruling == "deny" else "held"
