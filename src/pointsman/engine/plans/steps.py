"""A task's frozen plan, and the actions and results of its steps."""

from typing import Any

import msgspec

from pointsman.core.actions import ActionRecord, step_key
from pointsman.core.expressions import Variables, expression, sources_in
from pointsman.core.plans import Expectation, FrozenPlan, Step, steps_read
from pointsman.core.sealed import carrying, scrub
from pointsman.core.tasks import TaskRecord
from pointsman.engine.results import stored_reply
from pointsman.store.transaction import Transaction

_PLANS_KEPT = 64
_plans: dict[str, FrozenPlan] = {}  # by salted digest, which no two plans share


def frozen_plan(tx: Transaction, task: TaskRecord) -> FrozenPlan:
    digest = task.plan.digest if task.plan else ""
    if (plan := _plans.get(digest)) is None:
        plan = msgspec.convert(tx.values(task.plan_at or 0)["plan"].value, FrozenPlan)
        if len(_plans) >= _PLANS_KEPT:
            _plans.clear()
        _plans[digest] = plan
    return plan


def masked(tx: Transaction, task: TaskRecord, value: Any) -> Any:
    """Without the secrets that the task's plan holds."""
    if task.plan is None or task.erased:
        return value
    plan, policy = frozen_plan(tx, task).plan, tx.governance.policy
    tools = (*task.plan.tools(), *task.plan.reads)
    secrets = [name for tool in tools for name in policy.contract(tool).secrets]
    return scrub(value, [plan.context, *(step.args for step in plan.steps)], secrets)


def step_action(tx: Transaction, task: TaskRecord, step_id: str) -> ActionRecord | None:
    found: list[ActionRecord] = tx.find(step_key(task.id, task.round, step_id), 1)
    return found[0] if found else None


def step_actions(tx: Transaction, task: TaskRecord) -> dict[str, ActionRecord]:
    """By step, for those of this round that have one."""
    steps = task.plan.steps if task.plan else ()
    return {step_id: action for step_id in steps if (action := step_action(tx, task, step_id))}


def is_open(step: ActionRecord) -> bool:
    """A plan can neither build on a step that runs elsewhere, nor undo it, until its outcome is reported."""
    return step.unfinished or step.state == "handed_over"


def is_unknown(action: ActionRecord, now: int) -> bool:
    """Whether it is for a person to say what happened."""
    unreported = action.state == "handed_over" and now >= action.deadline
    return action.state == "unknown_manual" or unreported or action.failed_unproven


def standing_write(action: ActionRecord, task: TaskRecord, step_id: str) -> bool:
    """Whether this round's step itself created a write that may still stand."""
    if action.call.read or not action.holds_business_key:
        return False
    return (action.call.task, action.call.round, action.call.step) == (task.id, task.round, step_id)


def task_actions(tx: Transaction, task: TaskRecord) -> list[ActionRecord]:
    """Those that name the task, and the earlier ones that its steps turned out to be."""
    joined = [action for action in step_actions(tx, task).values() if action.call.task != task.id]
    return tx.find(f"task {task.id}") + joined


def open_outcomes(tx: Transaction, task: TaskRecord) -> list[ActionRecord]:
    """The writes that were sent for the task, and may or may not have happened."""
    steps = [step for step in step_actions(tx, task).values() if step.state == "handed_over"]
    return [action for action in task_actions(tx, task) if action.attempts and action.unfinished] + steps


def unproven_steps(tx: Transaction, task: TaskRecord) -> list[ActionRecord]:
    """Those that failed, and may have taken effect all the same."""
    return [step for step in step_actions(tx, task).values() if step.failed_unproven]


def unknown_outcomes(tx: Transaction, task: TaskRecord) -> list[ActionRecord]:
    return [each for each in open_outcomes(tx, task) + unproven_steps(tx, task) if is_unknown(each, tx.now)]


def step_results(tx: Transaction, task: TaskRecord, plan: FrozenPlan, template: Any) -> dict[str, Any]:
    """The results, so far, of the steps that these expressions read."""
    whole = any(("steps", "") in expression(source).references for source in sources_in(template))
    results = {}
    for step_id in plan.steps if whole else steps_read(template):
        action = step_action(tx, task, step_id)
        if action and action.state == "succeeded" and (reply := stored_reply(tx, action)):
            results[step_id] = reply.value
    return results


def bound_args(
    tx: Transaction, task: TaskRecord, plan: FrozenPlan, use: Step | Expectation
) -> dict[str, Any]:
    """Raises ExpressionError, as when a step that it reads has no result."""
    if not use.bind:
        return use.args
    variables = Variables({"steps": step_results(tx, task, plan, use.bind), "context": plan.plan.context})
    return use.args | dict(variables.value(use.bind))


def bound_secrets(
    tx: Transaction, task: TaskRecord, plan: FrozenPlan, step: Step, args: dict[str, Any]
) -> tuple[str, ...]:
    """The step's bound arguments that carry a secret of the plan, or of an earlier step's result."""
    names = {
        name for each in plan.steps.values() for name in tx.governance.policy.contract(each.tool).secrets
    }
    if not names:
        return ()
    planned = [plan.plan.context, *(each.args for each in plan.plan.steps)]
    source = [planned, step_results(tx, task, plan, step.bind)]
    return tuple(carrying({name: args[name] for name in step.bind}, source, names))
