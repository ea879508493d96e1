"""What each tool is guaranteed, and what that promise rests on."""

from collections import defaultdict
from collections.abc import Iterator

from pointsman.cli.output import View, compact, field
from pointsman.rules.policy import Policy
from pointsman.rules.spec import Contract
from pointsman.rules.text import millis
from pointsman.rules.tools import ToolName


def promise(policy: Policy, tool: ToolName) -> View:
    contract, rules, budgets = policy.about(tool)
    rulings = [rule.then for _, rule in rules if rule.then]
    if not any(rule.when is True and rule.then for _, rule in rules):
        rulings.append("allow" if contract.effect == "read" else policy.spec.default)
    about: View = {"tool": tool.name, "upstream": tool.upstream, "effect": contract.effect}
    about["rulings"] = list(dict.fromkeys(rulings))
    if contract.effect == "write":
        about["after_lost_reply"], about["rests_on"] = after_lost_reply(contract)
        about["after_error"] = _after_error(contract)
        about["repeats"] = _repeats(contract)
        about["undo"] = contract.undo and contract.undo.tool
        about["budgets"] = [budget.name for budget in budgets]
    return about


def promise_lines(promises: list[View]) -> Iterator[str]:
    """Tools with the same promise are shown together."""
    alike: dict[str, list[View]] = defaultdict(list)
    for each in promises:
        alike[compact(each | {"tool": "", "upstream": ""})].append(each)
    for first, *others in alike.values():
        yield f"{first['effect'].capitalize()}: {', '.join(each['tool'] for each in (first, *others))}"
        yield from field("Decision", " or ".join(", ".join(first["rulings"]).rsplit(", ", 1)))
        if first["effect"] == "write":
            yield from field("Repeat", first["repeats"])
            yield from field("Lost reply", first["after_lost_reply"])
            yield from field("Error", first["after_error"])
            yield from field("Rests on", first["rests_on"])
            yield from field("Undo", first["undo"])
            yield from field("Budgets", ", ".join(first["budgets"]))
        yield ""


def after_lost_reply(contract: Contract) -> tuple[str, list[str]]:
    """Follows the rows of `core.doubt.next_step`."""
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
    """Follows `core.doubt`, and the holds on twins."""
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
