"""What those who work on tasks read: shared state, recent and judged tasks, and who is still there."""

from typing import Any

from pointsman.rules.tasks import TaskRecord
from pointsman.store.listings import all_tasks, tasks_before
from pointsman.store.transaction import Transaction


def shared_state(tx: Transaction, task: TaskRecord) -> dict[str, Any]:
    if task.version_at is None:
        return {"version": 0, "marker": None, "value": None}
    sealed = tx.values(task.version_at).get("value")
    return {
        "version": task.version,
        "marker": f"K{task.version_at}",
        "value": sealed.value if sealed else None,
    }


def judged_tasks(tx: Transaction) -> list[TaskRecord]:
    return [task for task in all_tasks(tx) if task.verdict]


def recent_tasks(tx: Transaction, most: int) -> list[TaskRecord]:
    """The earliest of them first."""
    return [task for task in reversed(tasks_before(tx, tx.size, most)) if isinstance(task, TaskRecord)]


def last_seen(tx: Transaction, agent: str) -> int | None:
    """When an agent with a role last showed that it is alive."""
    seen = tx.query("SELECT seen FROM presence WHERE tenant = ? AND agent = ?", agent)
    return seen[0][0] if seen else None
