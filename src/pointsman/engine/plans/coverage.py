"""How a task bears on a call: which step covers it, or why it is held or refused."""

import re
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from pointsman.core.actions import step_key
from pointsman.core.authority import approval_stands
from pointsman.core.expressions import ExpressionError, Variables
from pointsman.core.plans import FrozenPlan, FrozenStep
from pointsman.core.tasks import TaskRecord, track_of
from pointsman.engine.drafts import Draft
from pointsman.engine.plans.steps import bound_args, frozen_plan, step_action
from pointsman.engine.results import same_json
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction

_TASK_ID = re.compile(r"t\d+-[a-z0-9]{4}")


class Cover(NamedTuple):
    task: TaskRecord | None
    step: str = ""  # empty when no step covers the call
    hold: str = ""  # why a person must look at it
    refusal: str = ""

    @property
    def key(self) -> str:
        return step_key(self.task.id, self.task.round, self.step) if self.task else ""

    def applied_to(self, draft: Draft) -> Draft:
        task = self.task
        if task is None or task.plan is None or not self.step:
            return draft
        call = replace(draft.call, task=task.id, step=self.step, round=task.round, plan=task.plan.digest)
        return draft._replace(call=call, variables=draft.variables.plus(task={"id": task.id}))


def cover_step(
    tx: Transaction, task: TaskRecord, plan: FrozenPlan, step_id: str, variables: Variables
) -> Cover:
    hold = _changed_since_approval(tx, plan.steps[step_id], variables) if task.approval else ""
    return Cover(task, step_id, hold)


def _changed_since_approval(tx: Transaction, step: FrozenStep, variables: Variables) -> str:
    if step.definition and step.definition != tx.governance.pin_of(step.tool):
        return "The tool's definition has changed since the plan was approved."
    if step.watch is not UNSET and not same_json(step.watch, variables.values.get("watch", UNSET)):
        return "The watched value has changed since the plan was approved."
    return ""


def find_cover(tx: Transaction, draft: Draft, steps: bool = True) -> Cover | None:
    """While an agent drives a plan, that plan bears on all its writes, whatever task they name."""
    call = draft.call
    if call.read:
        return None
    named = tx.task_named(call.task)
    if named is None and _TASK_ID.fullmatch(call.task):
        return Cover(None, refusal=f"There is no task {call.task}.")
    if named and named.state == "closed":
        return Cover(named, refusal=f"A person has closed its task, {named.id}.")
    if named and (track := track_of(named, tx.governance)) != "mainline":
        return Cover(named, refusal=f"Its task, {named.id}, is on the {track} track, and waits for people.")
    driven = _driven_by(tx, call.agent)
    for task in driven if steps else ():
        if call.task in ("", task.id) and (cover := _matching_step(tx, task, draft)):
            return cover
    if tx.governance.policy.contract(call.tool).plan:
        return Cover(named, refusal=f"{call.tool.name} runs only as a step of an approved plan.")
    if planned := [*driven, *([named] if named and named.plan and not named.erased else [])]:
        denying = [task for task in planned if frozen_plan(tx, task).plan.other_writes == "deny"]
        task = (denying or planned)[0]
        why = f"No open step of the plan of {task.id} covers this call."
        return Cover(task, refusal=why) if denying else Cover(task, hold=why)
    if named and named.phase == "closed":
        return Cover(named, refusal=f"Its task, {named.id}, is closed.")
    return None


def _driven_by(tx: Transaction, agent: str) -> list[TaskRecord]:
    """The oldest first."""
    if not tx.find(f"drives {agent}", 1):  # most agents never drive, and pay for this look-up alone
        return []
    tasks: list[Any] = tx.select("kind = 't' AND (due IS NOT NULL OR waiting = 1) AND agent = ?", agent)
    driven = [task for task in tasks if task.plan and task.plan.drive == "agent" and task.phase != "open"]
    return sorted(driven, key=lambda task: position_of(task.id) or 0)


def _matching_step(tx: Transaction, task: TaskRecord, draft: Draft) -> Cover | None:
    if task.phase != "running" or tx.now >= task.expires or not approval_stands(task, tx.governance):
        return None
    plan, seen = frozen_plan(tx, task), draft.variables.values
    if not task.begun and any(step.before for step in plan.steps.values()):
        return None
    if not same_json(seen["context"], plan.plan.context):
        return None
    for step in plan.plan.steps:
        same_tool = tx.governance.names.same(plan.steps[step.id].tool, draft.call.tool)
        if not same_tool or {*step.args, *step.bind} != set(seen["args"]):
            continue
        try:
            matches = same_json(bound_args(tx, task, plan, step), seen["args"])
        except ExpressionError:
            continue
        if matches and step_action(tx, task, step.id) is None:
            return cover_step(tx, task, plan, step.id, draft.variables.plus(task={"id": task.id}))
    return None
