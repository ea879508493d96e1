"""Check 13: evaluating the policy again, as far as the disclosed values allow."""

import re
from functools import lru_cache
from typing import Any

from pointsman.core.actions import ActionRecord
from pointsman.core.canonical import canonical
from pointsman.core.expressions import expression
from pointsman.core.policy import Decision, Policy, strictest
from pointsman.core.seen import hides_secret
from pointsman.core.spec import STRICTNESS, Ruling
from pointsman.core.text import millis
from pointsman.core.tools import ToolName
from pointsman.ledger import entries as e
from pointsman.verify.case import Case
from pointsman.verify.checks import Check

_LONG_INTEGER = re.compile(r"-?\d{16,}")


class ToolRules:
    """What a policy's rules for one tool come to before any argument is known."""

    def __init__(self, policy: Policy, tool: ToolName) -> None:
        self.contract, numbered, self.budgets = policy.about(tool)
        rules = [(rule, rule.then) for _, rule in numbered if rule.then]
        self.conditions = [rule.when for rule, _ in rules if rule.when is not True]
        deadlines = [policy.spec.review_deadline, *(rule.deadline for rule, _ in rules if rule.deadline)]
        self.longest_ms = max(map(millis, deadlines))
        certain = [then for rule, then in rules if rule.when is True]
        otherwise = "allow" if self.contract.effect == "read" else policy.spec.default
        self.possible: set[Ruling] = {strictest(certain) if certain else otherwise}
        self.possible |= {strictest([then, *certain]) for _, then in rules}
        if policy.spec.mode == "observe":
            self.possible, self.conditions = {"allow"}, []
        self.certain = tuple(certain) if policy.version > 1 and policy.spec.mode == "enforce" else ()
        self.mildest = min(self.possible, key=STRICTNESS.__getitem__)


rules_for = lru_cache(maxsize=4096)(ToolRules)


def in_clear(action: ActionRecord) -> dict[str, Any]:
    """The arguments that the entry itself shows, but for integers that had to be written as text."""
    shown = action.call.disclosed.items()
    return {name: value for name, value in shown if not _LONG_INTEGER.search(canonical(value).decode())}


def check_request(case: Case, before: ActionRecord | None, action: ActionRecord, entry: e.Decided) -> None:
    policy, call = case.governance.policy, action.call
    if entry.policy != policy.digest:
        case.fail(Check.RULINGS, f"{action.id} is decided under a policy that is not the active one.")
    kept = before is not None and entry.deadline == before.deadline
    if entry.deadline > entry.time + rules_for(policy, call.tool).longest_ms and not kept:
        case.fail(Check.AUTHORITY, f"{action.id} has a later deadline than the policy gives.")
    if call.disclosed and "args" in (values := case.disclosed(case.index)):
        for name, value in in_clear(action).items():
            if not hides_secret(value) and canonical(value) != canonical(values["args"].get(name)):
                case.fail(Check.VALUES, f"{action.id} shows another `{name}` than its arguments have.")


def decision_at_dispatch(case: Case, action: ActionRecord, rules: ToolRules, claimed: Ruling) -> Decision:
    """The policy's own ruling where that can be found, and else the claimed one if the policy can give it."""
    call, decision = action.call, _evaluated(case, action, rules) if rules.conditions else None
    if decision is None:
        decision = Decision(
            claimed if claimed in rules.possible else rules.mildest, "", 0, also=rules.certain
        )
    if (ruling := decision.ruling) != claimed:
        case.fail(Check.RULINGS, f"{action.id} is sent as `{claimed}`, but the policy rules `{ruling}`.")
    if rules.contract.disclose and "args" in (values := case.disclosed(action.values_at)):
        omitted = set(rules.contract.disclose) & set(values["args"]) - set(call.disclosed)
        if omitted and not action.attempts:
            case.fail(Check.VALUES, f"{action.id} does not show `{min(omitted)}`, as its contract demands.")
    return decision


def _evaluated(case: Case, action: ActionRecord, rules: ToolRules) -> Decision | None:
    policy, call = case.governance.policy, action.call
    if call.disclosed or case.disclosed(action.values_at):
        seen = case.seen(action)
        if seen.knows(rules.conditions):
            return policy.decide(call.tool, seen.variables)
        if ("args", "") in seen.unknown and fields_in(rules.conditions) <= (clear := in_clear(action)).keys():
            case.doubt(Check.RULINGS, "Some rulings rest on the entries' own copies of withheld arguments.")
            if (seen := seen.plus(args=clear)).knows(rules.conditions):
                return policy.decide(call.tool, seen.variables)
    case.doubt(Check.RULINGS, "Some rules read values that are withheld, erased or secret.")
    return None


def fields_in(conditions: list[Any]) -> set[str]:
    """The arguments that are read. An empty name stands for all of them."""
    pairs = (pair for condition in conditions for pair in expression(condition).references)
    return {field for variable, field in pairs if variable == "args"}
