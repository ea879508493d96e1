"""The next move of a plan that is being undone: in reverse, once each, and never on a guess."""

from msgspec.structs import replace

from pointsman.core.actions import ActionRecord
from pointsman.core.expressions import ExpressionError
from pointsman.core.plans import FrozenPlan
from pointsman.core.spec import ToolUse
from pointsman.core.tasks import TaskRecord
from pointsman.engine.calls import prepare
from pointsman.engine.comparing import change_since
from pointsman.engine.plans import audit
from pointsman.engine.plans.coverage import Cover
from pointsman.engine.plans.moves import Mover
from pointsman.engine.plans.steps import is_open, standing_write, step_action, unproven_steps
from pointsman.engine.settling import move
from pointsman.engine.undo import latest_undo, undo_request
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction


async def roll_back(mover: Mover, plan: FrozenPlan) -> None:
    store, task = mover.ctx.store, mover.task
    standing = await store.read(lambda tx: _standing(mover, tx, plan))
    if unsettled := [each for each in standing if is_open(each)]:
        await _settle(mover, unsettled[0])
    elif await store.read(lambda tx: audit.earlier_readings(tx, task, "before_undo")) is None:
        await audit.note_failure(mover.ctx, task, plan)
    elif undoable := [(each, undo) for each in standing if (undo := plan.steps[each.call.step].undo)]:
        await _undo_step(mover, *undoable[0])
    elif unproven := await store.read(lambda tx: unproven_steps(tx, task)):
        step = unproven[0]
        why = f"Step {step.call.step} failed, but may have taken effect. Say whether it did"
        await mover.block("unknown", f"{why}: `pointsman resolve {step.id}`.")
    elif standing and not await store.read(lambda tx: _mended_by_hand(tx, task, plan)):
        fixed = ", ".join(each.call.step for each in reversed(standing))
        await mover.block("undo", f"{task.reason} Step {fixed} cannot be undone.")
    else:
        await mover.progress(phase="rechecking", reason=task.reason)


def _standing(mover: Mover, tx: Transaction, plan: FrozenPlan) -> list[ActionRecord]:
    """The writes that this round created and that may still stand, the latest first."""
    task, standing = mover.task, []
    for step_id in plan.steps:
        if mover.is_done(step_id):
            continue
        action = step_action(tx, task, step_id)
        if action and standing_write(action, task, step_id):
            standing.append(action)
        elif not action or action.state != "failed":  # late evidence can overturn a failure
            mover.mark_done(step_id)
    return sorted(standing, key=lambda action: position_of(action.id) or 0, reverse=True)


async def _settle(mover: Mover, action: ActionRecord) -> None:
    def withdraw(tx: Transaction, _task: TaskRecord) -> None:
        if (current := tx.action(action.id)).state in ("held", "ready"):
            move(tx, current, "withdrawn", "Its plan is being undone.")

    if action.state in ("held", "ready"):
        await mover.move(withdraw)
    else:
        await mover.wait_for(action, f"step {action.call.step}")


async def _undo_step(mover: Mover, original: ActionRecord, undo: ToolUse) -> None:
    ctx, task, step_id = mover.ctx, mover.task, original.call.step
    earlier = await ctx.store.read(lambda tx: latest_undo(tx, original))
    if earlier and (earlier.unfinished or earlier.state == "succeeded"):
        return await mover.wait_for(earlier, f"the undo of step {step_id}")
    if earlier and earlier.last > task.phase_at:  # only a person who takes over has it tried again
        return await mover.block("undo", f"The undo of step {step_id} ({earlier.id}) is {earlier.state}.")
    try:
        request = await ctx.store.read(lambda tx: undo_request(tx, original, undo))
        change = await change_since(ctx, original)
    except ExpressionError as error:
        return await mover.block("undo", f"Step {step_id} cannot be undone: {error}.")
    if change:
        advice = f"See how with `pointsman undo {original.id}`, then take the task over."
        return await mover.block("undo", f"Step {step_id} was not undone. {change.reason} {advice}")
    policy = ctx.store.governance.policy
    tool = str(task.plan.undo_steps[step_id]) if task.plan else undo.tool
    request = replace(request, tool=tool, agent=task.agent, person=task.person)
    arrival = await prepare(ctx, request, policy)
    arrival = arrival._replace(base=replace(arrival.base, undoes=original.id))

    def send(tx: Transaction, current: TaskRecord) -> None:
        if mover.may_write(tx, current, policy) and latest_undo(tx, original) == earlier:
            refusal = mover.admit(tx, arrival, Cover(current, step_id))
            if refusal or latest_undo(tx, original) == earlier:
                audit.block(tx, current, "undo", f"The undo of step {step_id} was refused. {refusal}")

    return await mover.move(send)


def _mended_by_hand(tx: Transaction, task: TaskRecord, plan: FrozenPlan) -> bool:
    """After a takeover, a step with no undo is left to the audit, if that has something to check."""
    entry, _ = tx.entry(task.phase_at)
    taken_over = isinstance(entry, e.Progressed) and bool(entry.proposal)
    return taken_over and bool(plan.plan.expect or plan.plan.expect_undone)
