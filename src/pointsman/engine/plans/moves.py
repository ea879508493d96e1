"""One move of a task. It is made only if the task is still as it was seen, so processes may drive at once."""

import asyncio
from collections.abc import Callable
from typing import Any

from pointsman.core.actions import ActionRecord
from pointsman.core.authority import approval_stands
from pointsman.core.policy import Policy
from pointsman.core.tasks import Failure, TaskRecord
from pointsman.engine.calls import until_settled
from pointsman.engine.context import Context
from pointsman.engine.intake import Arrival, admit
from pointsman.engine.plans import audit
from pointsman.engine.plans.coverage import Cover
from pointsman.engine.plans.steps import is_unknown
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction

_LOOK_UP_S = 1.0  # while waiting on one action, look at the task again this often


def _standing(task: TaskRecord) -> tuple[object, ...]:
    return task.phase_at, task.approved_at, task.agent, task.track


class Mover:
    def __init__(self, ctx: Context, task: TaskRecord, done: set[tuple[int, str, str]]) -> None:
        self.ctx, self.task, self._done = ctx, task, done

    def is_done(self, step_id: str) -> bool:
        """Remembered between moves, so that a long plan is not read again for each step."""
        return (self.task.round, self.task.phase, step_id) in self._done

    def mark_done(self, step_id: str) -> None:
        self._done.add((self.task.round, self.task.phase, step_id))

    async def move(self, work: Callable[[Transaction, TaskRecord], Any]) -> None:
        def run(tx: Transaction) -> None:
            if _standing(task := tx.task(self.task.id)) == _standing(self.task):
                work(tx, task)

        await self.ctx.store.write(run)

    async def progress(self, **fields: Any) -> None:
        await self.move(lambda tx, task: tx.append(e.Progressed(subject=task.id, **fields)))

    async def block(self, failure: Failure, reason: str) -> None:
        await self.move(lambda tx, task: audit.block(tx, task, failure, reason))

    async def wait_for(self, action: ActionRecord, what: str) -> None:
        if await self.ctx.store.read(lambda tx: is_unknown(action, tx.now)):
            reason = f"Nobody knows whether {what} happened. See `pointsman show {action.id}`."
            await self.block("unknown", reason)
        elif action.call.elsewhere:  # it is for its agent to redeem the passport, and to report
            await self.pause()
        else:
            await until_settled(self.ctx, action, _LOOK_UP_S, through_review=True)

    async def pause(self) -> None:
        """Until the ledger grows, or it is time to look again."""
        size = self.ctx.store.size
        await asyncio.sleep(self.ctx.poll_s)
        await self.ctx.store.grows(size, _LOOK_UP_S)

    def may_write(self, tx: Transaction, task: TaskRecord, policy: Policy) -> bool:
        return (
            tx.governance.policy is policy and approval_stands(task, tx.governance) and not self.ctx.draining
        )

    def admit(self, tx: Transaction, arrival: Arrival, cover: Cover) -> str:
        """Returns why it was refused, if it was."""
        action, match, _ = admit(self.ctx, tx, arrival._replace(cover=cover))
        if match:
            return match.reason
        return action.reason if action.state == "denied" else ""
