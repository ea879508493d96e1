"""Budgets: what a call would spend, and whether there is room for it."""

from pointsman.core.actions import Charge
from pointsman.core.business_keys import as_first_stored, as_read, for_keys
from pointsman.core.expressions import ExpressionError
from pointsman.core.spending import amount_of, exact_sum, limit_of
from pointsman.core.text import millis
from pointsman.engine.drafts import Draft
from pointsman.store.transaction import Transaction


def charges_for(tx: Transaction, draft: Draft, remember: bool = True) -> tuple[tuple[Charge, ...], str]:
    """The charges, and why they do not fit, if they do not. Reads and undos spend nothing."""
    call, charges, problem = draft.call, [], ""
    for budget in () if call.read or call.undoes else tx.governance.policy.about(call.tool).budgets:
        try:
            amount = amount_of(budget, draft.variables)
            per = for_keys(draft.variables, call.tool, tx.governance.names).value(budget.per)
        except ExpressionError as error:
            problem = problem or draft.masked(f"The budget `{budget.name}`: {error}.")
            continue
        bucket, since = tx.keyed("budget", budget.name, as_read(per)), tx.now - millis(budget.window)
        forms = as_first_stored(per) if tx.governance.first_version == 1 and per is not None else ()
        buckets = {bucket, *(tx.keyed("budget", budget.name, form) for form in forms)}
        spent = exact_sum(tx.tallies.total(each, since, remember=remember) for each in sorted(buckets))
        if exact_sum((spent, amount)) > limit_of(budget):
            problem = problem or (
                f"The budget `{budget.name}` allows {budget.limit} in {budget.window}, and {spent} is spent. "
                "Ask for less, or try later."
            )
        charges.append(Charge(budget=budget.name, bucket=bucket, amount=str(amount)))
    return tuple(charges), problem


def enforced(tx: Transaction) -> bool:
    return tx.governance.policy.spec.mode == "enforce"
