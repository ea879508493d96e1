"""An action's twins: others that may have done the same thing. A call that has one waits for a person."""

from collections.abc import Iterable

from pointsman.core.actions import ActionRecord, Call
from pointsman.core.business_keys import as_read
from pointsman.core.limits import LIMITS
from pointsman.core.policy import Policy
from pointsman.core.spec import Contract

MOST_TWINS = 8  # that are recorded and shown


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
