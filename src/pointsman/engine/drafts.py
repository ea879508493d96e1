"""A call as the active policy describes it: its keys, its resource and the digests of its values."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from pointsman.core.actions import ActionRecord, Call, call_variables
from pointsman.core.canonical import canonical
from pointsman.core.expressions import ExpressionError, Variables, expression
from pointsman.core.limits import LIMITS
from pointsman.core.policy import Decision
from pointsman.core.reviews import Review
from pointsman.core.sealed import MASK, Sealed, scrub
from pointsman.core.spec import Contract, Ruling
from pointsman.core.text import shorten
from pointsman.engine.results import plain
from pointsman.store.transaction import Transaction, Values


class Draft(NamedTuple):
    call: Call
    values: Values
    variables: Variables
    problem: str = ""  # why the contract could not be evaluated, which denies the call

    def masked(self, text: str) -> str:
        """For a reason, which is written in clear and may quote what an expression saw."""
        if self.values and (secrets := self.values["args"].secrets):
            text = scrub(text, [sealed.value for sealed in self.values.values()], secrets)
        return shorten(text, LIMITS.reason_characters)


def resealed(tx: Transaction, earlier: Sealed, value: Any, secrets: tuple[str, ...]) -> Sealed:
    """A changed value, under a salt that is new but not random, so that an edit can be signed beforehand."""
    salt = tx.keyed("salt", earlier.salt, value, secrets)
    return Sealed(salt, value, secrets, tx.keyed("pepper", salt) if secrets else "", earlier.private)


def request_key(keyed: Callable[..., str], call: Call, args: Any) -> str:
    """What an agent's identical requests have in common."""
    return keyed("request elsewhere" if call.elsewhere else "request", call.agent, str(call.tool), args)


def describe(tx: Transaction, base: Call, values: Values, action_id: str, key: str) -> Draft:
    contract = tx.governance.policy.contract(base.tool)
    args = values["args"]
    variables = call_variables(base, action_id, key, plain(values))
    resource = lock = business_key = problem = ""
    try:
        if contract.resource is not None:
            named = resource_of(contract, variables)
            secret = any(field in contract.secrets for _, field in expression(contract.resource).references)
            resource = MASK if secret else shorten(scrub(named, args.value, args.secrets), 255)
            lock = tx.keyed("lock", named) if contract.exclusive else ""
        if contract.once_per is not None:
            business_key = tx.keyed("once", str(base.tool), variables.value(contract.once_per))
    except ExpressionError as error:
        problem = f"The contract of {base.tool.name}: {error}."
    call = replace(
        base,
        read=contract.effect == "read",
        resource=resource,
        disclosed=_disclosed(args.shown(), contract.disclose) if contract.disclose else {},
        args=args.digest(),
        context=values["context"].digest() if "context" in values else "",
        watch=values["watch"].digest() if "watch" in values else "",
        request=request_key(tx.keyed, base, args.value),
        business_key=business_key,
        lock=lock,
    )
    return Draft(call, values, variables, problem)


def _disclosed(args: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: _exact(args[name]) for name in names if name in args}


def resource_of(contract: Contract, variables: Variables) -> str:
    value = "" if contract.resource is None else variables.value(contract.resource)
    return value if isinstance(value, str) else canonical(value).decode()


def _exact(value: Any) -> Any:
    """An entry is plain RFC 8785, which has no room for an integer past 2^53: that goes in as text."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    return str(value) if type(value) is int and abs(value) >= 2**53 else value


def recorded_draft(tx: Transaction, action: ActionRecord) -> Draft:
    values = tx.values(action.values_at)
    return Draft(action.call, values, call_variables(action.call, action.id, action.key, plain(values)))


def decide(tx: Transaction, draft: Draft) -> Decision:
    decision = tx.governance.policy.decide(draft.call.tool, draft.variables)
    if draft.problem:
        decision = Decision("deny", draft.problem, decision.deadline_ms)
    reason = draft.masked(decision.reason)
    return decision if reason == decision.reason else decision._replace(reason=reason)


def new_review(
    tx: Transaction, review_id: str, digest: str, grade: Ruling, deadline_ms: int, requester: str
) -> Review:
    roles = tuple(tx.governance.policy.roles(grade))
    return Review(review_id, digest, grade, roles, tx.now + deadline_ms, requester)
