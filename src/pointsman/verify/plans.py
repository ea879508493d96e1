"""Check 18, as far as it is about actions: that steps and undos are the planned calls."""

from typing import Any

import msgspec

from pointsman.core.actions import ActionRecord, step_key
from pointsman.core.canonical import canonical
from pointsman.core.expressions import ExpressionError, Variables, expression, sources_in
from pointsman.core.plans import Expectation, FrozenPlan, Step, steps_read
from pointsman.core.spec import Contract
from pointsman.core.tasks import TaskRecord
from pointsman.ledger import entries as e
from pointsman.verify.case import Case, Seen, Withheld, hides_secret
from pointsman.verify.checks import Check

_WITHHELD = "Some steps or undos cannot be compared with their plan: values are withheld, erased or secret."


def frozen_plan(case: Case, task: TaskRecord) -> FrozenPlan:
    """Raises Withheld."""
    if not (values := case.disclosed(task.plan_at)):
        raise Withheld
    return msgspec.convert(values["plan"], FrozenPlan)


def step_action(case: Case, task: TaskRecord, step_id: str) -> ActionRecord | None:
    return case.action(case.noted("step", step_key(task.id, task.round, step_id)))


def seen_by_plan(case: Case, task: TaskRecord, plan: FrozenPlan, template: Any) -> Seen:
    """What a `bind` or an expectation sees."""
    results, withheld = {}, []
    pairs = {pair for source in sources_in(template) for pair in expression(source).references}
    for step_id in plan.steps if ("steps", "") in pairs else steps_read(template):
        action = step_action(case, task, step_id)
        try:
            if action is None and not case.whole:
                raise Withheld
            if action and action.state == "succeeded":
                results[step_id] = case.result(action)
        except Withheld:
            withheld.append(("steps", step_id))
    return Seen(Variables({}), frozenset()).plus(steps=results, context=plan.plan.context).lacking(*withheld)


def planned_args(case: Case, task: TaskRecord, plan: FrozenPlan, use: Step | Expectation) -> dict[str, Any]:
    return use.args | dict(seen_by_plan(case, task, plan, use.bind).value(use.bind))


def check_step(case: Case, action: ActionRecord, contract: Contract) -> None:
    """That a step or an undo is the call that was planned. One with a review of its own answers to that."""
    call = action.call
    task = case.task(call.task) if call.plan else None
    try:
        if call.undoes:
            _check_undo(case, action, task)
        elif not call.plan and (call.step or contract.plan):
            case.fail(Check.PLANS, f"{action.id} can only be a step of a plan, but names no plan.")
        elif task and action.review is None:
            _check_planned(case, action, task)
    except Withheld:
        case.doubt(Check.PLANS, _WITHHELD)
        case.doubt(Check.AUTHORITY, _WITHHELD)
    except (ExpressionError, StopIteration):
        case.fail(Check.PLANS, f"The plan gives no arguments for {action.id}.")


def _check_planned(case: Case, action: ActionRecord, task: TaskRecord) -> None:
    if task.plan and task.plan.drive == "agent" and action.requested >= task.expires:
        case.fail(Check.PLANS, f"{action.id} is requested after its plan's approval expired.")
    plan = frozen_plan(case, task)
    step = next(step for step in plan.plan.steps if step.id == action.call.step)
    _compare(case, action, "args", planned_args(case, task, plan, step))
    _compare(case, action, "context", plan.plan.context)


def _compare(case: Case, action: ActionRecord, name: str, planned: dict[str, Any]) -> None:
    sent = case.disclosed(action.values_at).get(name, None if getattr(action.call, name) else {})
    if sent is None:
        raise Withheld
    secret = {field for field in planned if hides_secret([planned[field], sent.get(field)])}
    if sent.keys() != planned.keys() or any(
        canonical(sent[field]) != canonical(planned[field]) for field in planned.keys() - secret
    ):
        case.fail(Check.PLANS, f"{action.id} is sent with other `{name}` than were planned.")
    elif secret:
        raise Withheld


def _check_undo(case: Case, action: ActionRecord, task: TaskRecord | None) -> None:
    call, original = action.call, case.action(action.call.undoes)
    if original is None:
        case.missing(Check.PLANS, f"{call.undoes}, which {action.id} undoes")
    elif original.state != "succeeded" or original.undone:
        case.fail(Check.PLANS, f"{action.id} undoes {original.id}, whose effect does not stand.")
    elif action.review:
        return
    elif task is None:
        case.fail(Check.PLANS, f"Nobody ordered the undo {action.id}.")
    elif (original.call.task, original.call.round, original.call.step) != (call.task, call.round, call.step):
        case.fail(Check.PLANS, f"{action.id} undoes {original.id}, which is not that step of its plan.")
    else:
        undo = frozen_plan(case, task).steps[call.step].undo
        _compare(case, action, "args", case.seen_with_result(original).value(undo.args if undo else {}))


def check_undone(case: Case, entry: e.Undone) -> None:
    if (undo := case.action(entry.by)) is None:
        case.missing(Check.PLANS, f"{entry.by}, which undid {entry.subject}")
    elif (undo.call.undoes, undo.state) != (entry.subject, "succeeded"):
        case.fail(Check.PLANS, f"{entry.by} has not undone {entry.subject}.")
