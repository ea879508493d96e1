"""What people are shown: plain JSON, with secrets masked."""

from pointsman.core.actions import ActionRecord
from pointsman.core.errors import LedgerFault
from pointsman.core.tasks import TaskRecord
from pointsman.engine.context import log
from pointsman.engine.views.actions import action_view
from pointsman.engine.views.changes import change_view, proposal_view
from pointsman.engine.views.reviews import View, halt_view, resume_command, review_view, shown
from pointsman.engine.views.tasks import task_summary, task_view
from pointsman.ledger.fold import Subject
from pointsman.store.transaction import Transaction

__all__ = [
    "View",
    "action_view",
    "change_view",
    "halt_view",
    "pending",
    "resume_command",
    "review_view",
    "shown",
    "task_summary",
    "task_view",
    "view",
]


def view(tx: Transaction, subject: Subject, reveal: bool = False) -> View:
    if isinstance(subject, ActionRecord):
        return action_view(tx, subject, reveal)
    return task_view(tx, subject, reveal) if isinstance(subject, TaskRecord) else proposal_view(tx, subject)


def _unless_damaged(tx: Transaction, subject: Subject) -> View | None:
    try:
        return view(tx, subject)
    except LedgerFault as fault:
        log.error("%s cannot be shown. %s", subject.id, fault)
        return None


def pending(tx: Transaction) -> list[View]:
    """All that needs a person."""
    governance = tx.governance
    changed = [
        {
            "id": f"{upstream}/{name}",
            "kind": "tool",
            "state": "changed",
            "next": ["pointsman tools accept --all"],
        }
        for upstream, tools in governance.offered.items()
        for name in tools
    ]
    return [
        *filter(None, (_unless_damaged(tx, subject) for subject in tx.waiting())),
        *map(halt_view, governance.halts.values()),
        *changed,
    ]
