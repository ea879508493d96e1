"""What a contract's `plan:` asks of a plan before anyone is asked to approve it."""

from fnmatch import fnmatchcase

from pointsman.engine.plans.audit import block
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord
from pointsman.rules.expressions import ExpressionError, Variables, expression
from pointsman.rules.plans import Plan, Step
from pointsman.rules.spec import PlanTerms
from pointsman.store.transaction import Transaction

Termed = list[tuple[Step, PlanTerms]]


def unmet_term(plan: Plan, termed: Termed, cited: list[e.Attached]) -> str | None:
    """`cited` is the evidence that the plan's hypothesis cites."""
    for step, terms in termed:
        if (terms.hypothesis or terms.evidence) and not cited:
            return f"{step.tool} needs a plan that cites a `hypothesis`, which cites evidence."
        for glob in terms.evidence:
            if not any(fnmatchcase(each.name, glob) for each in cited):
                return f"{step.tool} needs the evidence `{glob}`, and the hypothesis does not cite it."
        if terms.recheck and not plan.expect:
            return f"{step.tool} needs a re-check, and the plan has no `expect`."
        for number, each in enumerate(plan.expect if terms.recheck else (), 1):
            if "result" not in expression(each.that).variables:
                return f"Expectation {number} reads no fresh `result`: an executor cannot audit itself."
    return _too_many_variables(plan, termed)


def _too_many_variables(plan: Plan, termed: Termed) -> str | None:
    changed: set[str] = set()
    for step, terms in termed:
        if terms.one_variable is None:
            continue
        if expression(terms.one_variable).reads_any({("args", name) for name in step.bind}):
            return f"Step {step.id} binds its change, so the plan does not freeze it."
        try:
            change = Variables({"args": step.args, "context": plan.context}).value(terms.one_variable)
        except ExpressionError:
            change = None
        if not isinstance(change, dict):
            return f"Step {step.id} does not say what it changes: `{terms.one_variable}` is no mapping."
        changed |= set(change)
    if len(changed) > 1:
        return (
            f"The plan changes {len(changed)} variables ({', '.join(sorted(changed)[:5])}); one is allowed."
        )
    return None


def block_early_start(tx: Transaction, denied: ActionRecord) -> None:
    """An approval that comes after the attempt to start is not the approval that was meant."""
    call = denied.call
    task = tx.task_named(call.task)
    if task is None or task.phase != "open" or task.review is None or task.agent != call.agent:
        return
    planned = task.submission and task.submission.plan
    if planned and call.tool in planned.steps.values() and tx.governance.policy.contract(call.tool).plan:
        block(tx, task, "terms", f"{call.agent} tried to start before the plan was approved ({denied.id}).")
