"""Check 19: a second party's word on what became of each action and task."""

import base64

from pointsman.ledger.fold import Subject
from pointsman.ledger.proof import Attestation
from pointsman.rules.actions import ActionRecord
from pointsman.rules.signatures import signed_by
from pointsman.rules.tasks import TaskRecord
from pointsman.verify.checks import Check
from pointsman.verify.state import ReplayState


def outcome_of(subject: Subject | None) -> str | None:
    """The claim about the world that an auditor can test. A plan's steps answer to its task's verdict."""
    if isinstance(subject, TaskRecord):
        return subject.verdict if subject.plan and subject.verdict in ("resolved", "rolled_back") else None
    if isinstance(subject, ActionRecord) and subject.state in ("succeeded", "failed"):
        return None if subject.call.plan or subject.call.read or subject.undone else subject.state
    return None


class Outcomes:
    def __init__(self, case: ReplayState) -> None:
        self._case = case
        self._unattested: dict[str, None] = {}

    def note(self, before: Subject | None, after: Subject) -> None:
        if (outcome := outcome_of(after)) is None:
            self._unattested.pop(after.id, None)
        elif outcome != outcome_of(before):
            self._unattested[after.id] = None

    def attested(self, subject_id: str, leaf: bytes, attestation: Attestation) -> None:
        case, name = self._case, attestation.auditor
        if not (keys := case.trust.auditors.get(name)):
            return
        statement = attestation.statement(case.governance.origin, case.index, leaf)
        if not (signers := [key for key in keys if signed_by([key], attestation.signature, statement)]):
            case.fail(Check.OUTCOMES, f"The attestation is not signed by {name}, or is of another entry.")
        elif any(map(self._is_the_log, signers)):
            case.fail(Check.OUTCOMES, f"{name} signs with the ledger's own key, and so is no second party.")
        elif not attestation.agrees:
            case.fail(Check.OUTCOMES, f"{name} did not find the outcome that is recorded for {subject_id}.")
        else:
            self._unattested.pop(subject_id, None)

    def _is_the_log(self, key: str) -> bool:
        kind, blob, *_ = key.split()
        publics = [log.public for log in self._case.trust.log_keys()]
        return kind == "ssh-ed25519" and base64.b64decode(blob)[-32:] in publics

    def conclude(self) -> None:
        if not self._case.trust.auditors:
            self._case.doubt(
                Check.OUTCOMES, "The trust file names no auditor: outcomes are the operator's word."
            )
        elif unattested := list(self._unattested):
            more = f" and {len(unattested) - 3:,} more" * (len(unattested) > 3)
            self._case.doubt(Check.OUTCOMES, f"No auditor has signed for {', '.join(unattested[:3])}{more}.")
