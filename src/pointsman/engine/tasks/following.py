"""Which agent may follow a task. Every way in asks here."""

from pointsman.core.errors import Refused
from pointsman.core.tasks import TaskRecord


def check_follower(task: TaskRecord, agent: str) -> None:
    """Raises Refused unless the task is this agent's. One that has no agent yet is for people to follow."""
    if task.agent != agent:
        whose = "another agent's task" if task.agent else "no agent's task yet"
        raise Refused(f"{task.id} ({task.state}) is {whose}.", "denied")
