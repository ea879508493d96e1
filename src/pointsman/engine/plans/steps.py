"""A task's frozen plan, and the actions and results of its steps."""

from typing import Any

import msgspec

from pointsman.core.actions import ActionRecord, step_key
from pointsman.core.expressions import Variables, expression, sources_in
from pointsman.core.plans import Expectation, FrozenPlan, Step, steps_read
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


def step_action(tx: Transaction, task: TaskRecord, step_id: str) -> ActionRecord | None:
    found: list[ActionRecord] = tx.find(step_key(task.id, task.round, step_id), 1)
    return found[0] if found else None


def standing_write(action: ActionRecord | None, task: TaskRecord, step_id: str) -> bool:
    """Whether this round's step itself created a write that may still stand."""
    if action is None or action.call.read or not action.holds_business_key:
        return False
    return (action.call.task, action.call.round, action.call.step) == (task.id, task.round, step_id)


def task_actions(tx: Transaction, task: TaskRecord) -> list[ActionRecord]:
    """Those that name the task, and the earlier ones that its steps turned out to be."""
    steps = (step_action(tx, task, step) for step in (task.plan.steps if task.plan else ()))
    return [
        *tx.find(f"task {task.id}"),
        *(action for action in steps if action and action.call.task != task.id),
    ]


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
