"""What a report tells of the action or task that an excerpt or a receipt is about."""

from typing import Any

from pointsman.core.actions import ActionRecord
from pointsman.core.reviews import Vote
from pointsman.core.tasks import TaskRecord
from pointsman.ledger import entries as e
from pointsman.verify.case import Case


class Summary:
    def __init__(self, case: Case, subject_id: str) -> None:
        self._case, self._subject_id = case, subject_id
        self._handoffs: list[dict[str, Any]] = []
        self._claimed: dict[str, Any] = {}  # by a receipt's entries, which are not replayed

    def observe(self, entry: e.Entry, replayed: bool) -> None:
        if entry.subject != self._subject_id:
            return
        case = self._case
        if isinstance(entry, e.HandedOff):
            told = {"agent": entry.agent, "kind": entry.kind, "to": entry.to, "state": entry.task_state}
            self._handoffs.append({"index": case.index, **told, "cites": entry.cites, "hashes": entry.hashes})
        elif isinstance(entry, e.ActionEntry) and not replayed:
            self._claimed |= {"id": entry.subject, "state": entry.state}
            if isinstance(entry, e.Decided):
                self._claimed |= {"agent": entry.call.agent, "tool": str(entry.call.tool)}
                self._claimed |= case.disclosed(case.index)

    def told(self) -> dict[str, Any] | None:
        """None if the proof does not show the subject."""
        if (subject := self._case.subject(self._subject_id)) is None:
            return self._claimed or None
        told: dict[str, Any] = {"id": subject.id, "state": subject.state}
        review = subject.review
        if isinstance(subject, ActionRecord):
            told |= {"agent": subject.call.agent, "tool": str(subject.call.tool), "undone": subject.undone}
            told |= {"attempts": len(subject.attempts), **self._case.disclosed(subject.values_at)}
        elif isinstance(subject, TaskRecord):
            told |= {"agent": subject.agent, "title": subject.title, "track": subject.track}
            told |= {"verdict": subject.verdict, "checked": subject.checked, "handoffs": self._handoffs}
            review = review or subject.approval
        return told | {"votes": [_told_of(vote) for _, vote in (review.votes if review else ())]}


def _told_of(vote: Vote) -> dict[str, Any]:
    return {"person": vote.person, "role": vote.role, "verdict": vote.verdict, "signed": bool(vote.signature)}
