"""Driving a task as far as it can go without people."""

from pointsman.core.authority import approval_stands
from pointsman.core.tasks import TaskRecord
from pointsman.engine.context import Context
from pointsman.engine.plans import audit
from pointsman.engine.plans.moves import Mover
from pointsman.engine.plans.rollback import roll_back
from pointsman.engine.plans.run import run_on
from pointsman.engine.plans.steps import frozen_plan, task_actions
from pointsman.engine.tasks.stages import reconsider_task


def can_drive(ctx: Context, task: TaskRecord) -> bool:
    tools = [*task.plan.tools(), *task.plan.reads] if task.plan else []
    applied = not ctx.file_policy or ctx.file_policy in ctx.store.governance.policies
    return applied and all(ctx.catalog.own(tool) for tool in tools)


class Driver:
    def __init__(self, ctx: Context, task: TaskRecord) -> None:
        self._ctx, self._task_id = ctx, task.id
        self._done: set[tuple[int, str, str]] = set()

    async def drive(self) -> None:
        """Returns when the task waits for people or is closed."""
        ctx = self._ctx
        while not ctx.draining:
            task = await ctx.store.read(lambda tx: tx.task(self._task_id))
            if task.due is None or task.review:
                return
            if task.phase in ("running", "undoing") and not approval_stands(task, ctx.store.governance):
                await ctx.store.write(lambda tx: reconsider_task(tx, tx.task(self._task_id)))
                return
            await _advance(Mover(ctx, task, self._done))


async def _advance(mover: Mover) -> None:
    ctx, task = mover.ctx, mover.task
    if task.phase in ("auditing", "stopped"):
        return await _once_outcomes_are_known(mover)
    plan = await ctx.store.read(lambda tx: frozen_plan(tx, task))
    if task.phase == "rechecking":
        return await audit.audit_rollback(ctx, task, plan)
    return await (run_on if task.phase == "running" else roll_back)(mover, plan)


async def _once_outcomes_are_known(mover: Mover) -> None:
    """No verdict is given over a write whose outcome is open, whether or not a step made it."""
    task = mover.task
    actions = await mover.ctx.store.read(lambda tx: task_actions(tx, task))
    unsettled = [action for action in actions if action.attempts and action.unfinished]
    if task.phase == "auditing":
        await (
            mover.wait_for(unsettled[0], unsettled[0].id)
            if unsettled
            else audit.audit_outcome(mover.ctx, task)
        )
    elif any(action.state == "unknown_manual" for action in unsettled):
        await mover.pause()
    else:
        await mover.progress(phase=task.stopped_in, reason="The outcome is known.")
