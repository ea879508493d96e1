"""A call as the active policy describes it: its keys, its resource and the digests of its values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from pointsman.core.actions import ActionRecord, Call, call_variables
from pointsman.core.admission import resource_in_clear, resource_of
from pointsman.core.business_keys import as_read, business_keys
from pointsman.core.expressions import ExpressionError, Variables
from pointsman.core.limits import LIMITS
from pointsman.core.names import Names
from pointsman.core.policy import Decision, strictest
from pointsman.core.reviews import Review
from pointsman.core.sealed import Sealed, credentials_in, scrub
from pointsman.core.spec import Ruling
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
    salt, credentials = tx.keyed("salt", earlier.salt, value, secrets), credentials_in(value)
    pepper = tx.keyed("pepper", salt) if secrets or credentials else ""
    return Sealed(salt, value, secrets, pepper, earlier.private, credentials)


def request_key(keyed: Callable[..., str], names: Names, call: Call, args: Any) -> str:
    """What an agent's identical requests have in common."""
    label = "request elsewhere" if call.elsewhere else "request"
    return keyed(label, call.agent, str(names.original(call.tool)), args)


def describe(tx: Transaction, base: Call, values: Values, action_id: str, key: str) -> Draft:
    contract, names = tx.governance.policy.contract(base.tool), tx.governance.names
    args = values["args"]
    variables = call_variables(base, action_id, key, plain(values))
    resource = lock = business_key = similar_key = problem = ""
    try:
        if contract.resource is not None:
            named = resource_of(contract, variables)
            resource = resource_in_clear(contract, named, args.value)
            lock = tx.keyed("lock", as_read(named)) if contract.exclusive else ""
        if contract.once_per is not None:
            business_key, similar_key = business_keys(
                tx.keyed, contract.once_per, variables, base.tool, names
            )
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
        request=request_key(tx.keyed, names, base, args.value),
        business_key=business_key,
        similar_key=similar_key,
        lock=lock,
    )
    return Draft(call, values, variables, problem)


def _disclosed(args: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: _exact(args[name]) for name in names if name in args}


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
    tx: Transaction, review_id: str, digest: str, grades: Sequence[Ruling], deadline_ms: int, requester: str
) -> Review:
    roles = tuple(tx.governance.policy.roles(*grades))
    return Review(review_id, digest, strictest(grades), roles, tx.now + deadline_ms, requester)
