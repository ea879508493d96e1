"""The store's answers to the questions that `core.admission` asks."""

from typing import Any

from pointsman.core.actions import ActionRecord
from pointsman.core.plans import FrozenPlan
from pointsman.core.seen import Seen, Withheld
from pointsman.core.tasks import TaskRecord
from pointsman.engine import recognition
from pointsman.engine.drafts import Draft, recorded_draft
from pointsman.engine.plans.steps import frozen_plan, step_action
from pointsman.engine.results import stored_reply
from pointsman.store.transaction import Transaction


class StoreFacts:
    masked, whole = False, True

    def __init__(self, tx: Transaction, draft: Draft) -> None:
        """`draft` is of the action in question, whose values then need not be read again."""
        self._tx, self._draft, self.governance = tx, draft, tx.governance

    def task(self, task_id: str) -> TaskRecord | None:
        return self._tx.task_named(task_id)

    def original(self, undo: ActionRecord) -> ActionRecord:
        return self._tx.action(undo.call.undoes)

    def seen(self, action: ActionRecord) -> Seen:
        own = action.call.args == self._draft.call.args
        return Seen((self._draft if own else recorded_draft(self._tx, action)).variables)

    def result(self, action: ActionRecord) -> Any:
        if (reply := stored_reply(self._tx, action)) is None:
            raise Withheld
        return reply.value

    def plan(self, task: TaskRecord) -> FrozenPlan:
        return frozen_plan(self._tx, task)

    def step(self, task: TaskRecord, step_id: str) -> ActionRecord | None:
        return step_action(self._tx, task, step_id)

    def twins(self, action: ActionRecord, now: int) -> dict[str, str]:
        return recognition.twins(self._tx, action.call, action.id)
