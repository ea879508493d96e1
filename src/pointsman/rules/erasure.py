"""Which work an erasure by age reaches. The engine and the verifier both ask here."""

from pointsman.rules.actions import ActionRecord
from pointsman.rules.tasks import TaskRecord

Erasable = ActionRecord | TaskRecord


def covers(before: int, subject: Erasable) -> bool:
    """Whether it was settled before that time."""
    settled = subject.moved if isinstance(subject, TaskRecord) else subject.settled or subject.requested
    return settled < before
