"""Driving a task as far as it can go without people."""

import asyncio

from pointsman.core.authority import approval_stands
from pointsman.core.tasks import WORKING, TaskRecord
from pointsman.engine.context import Context
from pointsman.engine.plans import audit
from pointsman.engine.plans.moves import Mover
from pointsman.engine.plans.rollback import roll_back
from pointsman.engine.plans.run import run_on
from pointsman.engine.plans.steps import frozen_plan, open_outcomes, step_actions, unknown_outcomes
from pointsman.engine.tasks.stages import reconsider_task
from pointsman.store.transaction import Transaction


def can_drive(ctx: Context, task: TaskRecord) -> bool:
    tools = [*task.plan.tools(), *task.plan.reads] if task.plan else []
    applied = not ctx.file_policy or ctx.file_policy in ctx.store.governance.policies
    return applied and all(ctx.has(tool, task.plan.place if task.plan else None) for tool in tools)


def is_under_way(tx: Transaction, task: TaskRecord, through_review: bool) -> bool:
    """Whether the task is worth waiting for: it is not closed, and waits for no person and no agent."""
    if task.review or task.track != "mainline":
        return through_review and task.review is not None
    if task.phase == "stopped":
        return task.stopped_by == "unknown" and not unknown_outcomes(tx, task)
    steps = step_actions(tx, task)
    states = {action.state for action in (*steps.values(), *tx.find(f"task {task.id}", 1))}
    if task.plan and task.plan.drive == "agent" and task.phase == "running" and task.begun:
        agents_turn = len(steps) < len(task.plan.steps) and states <= {"succeeded"}
        if agents_turn or "handed_over" in states:
            return False
    return task.phase in WORKING and (through_review or "held" not in states)


async def drive(ctx: Context, task_id: str) -> None:
    """Returns when the task waits for people or is closed."""
    done: set[tuple[int, str, str]] = set()
    while not ctx.draining:
        task = await ctx.store.read(lambda tx: tx.task(task_id))
        if task.due is None or task.review:
            return
        if task.phase in ("running", "undoing") and not approval_stands(task, ctx.store.governance):
            await ctx.store.write(lambda tx: reconsider_task(tx, tx.task(task_id)))
            return
        await _advance(Mover(ctx, task, done))
        await asyncio.sleep(0)  # a move that only reads may never have yielded


async def _advance(mover: Mover) -> None:
    ctx, task = mover.ctx, mover.task
    if task.phase == "stopped":
        if await ctx.store.read(lambda tx: unknown_outcomes(tx, task)):
            return await mover.pause()
        return await mover.progress(phase=task.stopped_in, reason="The outcome is known.")
    if task.phase == "auditing":
        # No verdict is given over a write whose outcome is open, whether or not a step made it.
        if unsettled := await ctx.store.read(lambda tx: open_outcomes(tx, task)):
            return await mover.wait_for(unsettled[0], unsettled[0].id)
        return await audit.audit_outcome(ctx, task)
    plan = await ctx.store.read(lambda tx: frozen_plan(tx, task))
    if task.phase == "rechecking":
        return await audit.audit_rollback(ctx, task, plan)
    return await (run_on if task.phase == "running" else roll_back)(mover, plan)
