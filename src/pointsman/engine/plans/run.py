"""The next move of a plan that runs: send a step, wait for one, or give the plan up."""

from msgspec import UNSET

from pointsman.core.actions import ActionRecord, call_variables
from pointsman.core.expressions import ExpressionError
from pointsman.core.plans import FrozenPlan, Step
from pointsman.core.tasks import TaskRecord
from pointsman.core.text import millis
from pointsman.engine.calls import prepare
from pointsman.engine.plans import audit
from pointsman.engine.plans.coverage import cover_step
from pointsman.engine.plans.moves import Mover
from pointsman.engine.plans.presence import stand_in
from pointsman.engine.plans.steps import bound_args, bound_secrets, is_open, step_action, step_actions
from pointsman.engine.requests import Request
from pointsman.engine.tasks.stages import turn_back
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction


async def run_on(mover: Mover, plan: FrozenPlan) -> None:
    task, by_gateway = mover.task, plan.plan.drive == "gateway"
    now, outstanding = await mover.ctx.store.read(lambda tx: (tx.now, _outstanding(mover, tx, plan)))
    expired = now >= task.expires and not (by_gateway and task.begun)
    made = [(step, action) for step, action in outstanding if action]
    if not task.begun and not expired:
        await audit.audit_start(mover.ctx, task, plan)
    elif not outstanding:
        await mover.progress(phase="auditing", reason="Every step has succeeded.")
    elif ended := [(step, action) for step, action in made if not is_open(action)]:
        step, action = ended[0]
        reason = f"Step {step.id} ({action.id}) is {action.state}. {action.reason}".strip()
        await mover.progress(
            phase="undoing", failure="step" if action.state == "failed" else "refused", reason=reason
        )
    elif made:
        await mover.wait_for(made[0][1], f"step {made[0][0].id}")
    elif expired:
        await mover.move(_expire)
    elif by_gateway:
        await _send_step(mover, plan, outstanding[0][0])
    else:
        await _await_agent(mover, plan)


def _outstanding(mover: Mover, tx: Transaction, plan: FrozenPlan) -> list[tuple[Step, ActionRecord | None]]:
    """The steps that have not succeeded; only the first, where the gateway drives."""
    outstanding = []
    for step in plan.plan.steps:
        if mover.is_done(step.id):
            continue
        action = step_action(tx, mover.task, step.id)
        if action and action.state == "succeeded":
            mover.mark_done(step.id)
            continue
        outstanding.append((step, action))
        if plan.plan.drive == "gateway":
            break
    return outstanding


def _expire(tx: Transaction, task: TaskRecord) -> None:
    reason = "Its approval expired before it was carried out."
    if step_actions(tx, task):
        tx.append(e.Progressed(subject=task.id, phase="undoing", failure="refused", reason=reason))
    else:
        turn_back(tx, tx.append(e.Progressed(subject=task.id, phase="open", reason=reason)), reason)


async def _send_step(mover: Mover, plan: FrozenPlan, step: Step) -> None:
    ctx, task, context = mover.ctx, mover.task, plan.plan.context
    try:
        args = await ctx.store.read(lambda tx: bound_args(tx, task, plan, step))
    except ExpressionError:
        reason = f"The `bind` of step {step.id} could not be evaluated."
        await mover.progress(phase="undoing", failure="refused", reason=reason)
        return
    tool, policy = str(plan.steps[step.id].tool), ctx.store.governance.policy
    request = Request(
        tool=tool, args=args, agent=task.agent, person=task.person, context=context, task=task.id
    )
    if step.bind:
        request.secrets = await ctx.store.read(lambda tx: bound_secrets(tx, task, plan, step, args))
    arrival = await prepare(ctx, request, policy)
    watched = {} if arrival.watch is UNSET else {"watch": arrival.watch}

    def send(tx: Transaction, current: TaskRecord) -> None:
        if not mover.may_write(tx, current, policy) or step_action(tx, current, step.id):
            return
        variables = call_variables(arrival.base, "", "", {"args": args, "context": context, **watched})
        if refusal := mover.admit(tx, arrival, cover_step(tx, current, plan, step.id, variables)):
            reason = f"Step {step.id} was refused. {refusal}"
            tx.append(e.Progressed(subject=task.id, phase="undoing", failure="refused", reason=reason))

    await mover.move(send)


async def _await_agent(mover: Mover, plan: FrozenPlan) -> None:
    if (patience := plan.plan.stalls_after) is None:
        return await mover.pause()

    def stalled(tx: Transaction, task: TaskRecord) -> bool:
        steps = step_actions(tx, task).values()
        last_sign = max([task.moved, *(action.settled or tx.now for action in steps)])
        return tx.now - last_sign >= millis(patience)

    def reassign(tx: Transaction, task: TaskRecord) -> None:
        if not stalled(tx, task):
            return
        why = f"{task.agent} made no step in {patience}."
        if agent := stand_in(tx, task, plan.plan.role, millis(patience)):
            tx.append(e.Reassigned(subject=task.id, agent=agent, reason=why))
        else:
            audit.block(tx, task, "stalled", f"{why} No other agent has its role and is alive.")

    is_stalled = await mover.ctx.store.read(lambda tx: stalled(tx, mover.task))
    return await (mover.move(reassign) if is_stalled else mover.pause())
