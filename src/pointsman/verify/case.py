"""All that is known at one point of a replay."""

import re
from typing import Any, Literal, NamedTuple

from pointsman.core.actions import ActionRecord, call_variables
from pointsman.core.canonical import digest
from pointsman.core.changes import Change, Proposal
from pointsman.core.expressions import Variables, expression, sources_in
from pointsman.core.governance import Governance
from pointsman.core.tasks import TaskRecord
from pointsman.ledger.fold import Subject, position_of
from pointsman.ledger.proof import Trust
from pointsman.verify.checks import Check, Findings
from pointsman.verify.shelf import Shelf

_HIDDEN = re.compile(r"\[secret( [0-9a-f]{64})?\]")
_CALL_VALUES = ("args", "context", "watch")

# What a replay takes notes of. The operator chooses most keys, so one kind must never overwrite another.
Note = Literal["holder", "lock", "keyed", "step", "evidence", "takeover", "resolution", "approvers"]


class Withheld(Exception):
    """An expression reads what the proof does not disclose."""


def hides_secret(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(hides_secret, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and _HIDDEN.search(value) is not None


class Seen(NamedTuple):
    """What expressions see, and the (variable, field) pairs that the proof keeps from them."""

    variables: Variables
    unknown: frozenset[tuple[str, str]]

    def plus(self, **values: Any) -> "Seen":
        secret = {(name, field) for name, value in values.items() for field in _secret_fields(value)}
        known = {pair for pair in self.unknown if pair[0] not in values}
        return Seen(self.variables.plus(**values), frozenset(known | secret))

    def lacking(self, *pairs: tuple[str, str]) -> "Seen":
        return Seen(self.variables, self.unknown | set(pairs))

    def knows(self, template: Any) -> bool:
        sources = sources_in(template) if self.unknown else ()
        return not any(expression(source).reads_any(self.unknown) for source in sources)

    def value(self, template: Any) -> Any:
        """Raises Withheld or ExpressionError."""
        if not self.knows(template):
            raise Withheld
        return self.variables.value(template)

    def holds(self, condition: Any) -> bool:
        if not self.knows(condition):
            raise Withheld
        return self.variables.holds(condition)


def _secret_fields(value: Any) -> list[str]:
    """An empty name stands for the whole value."""
    fields = value if isinstance(value, dict) else {"": value}
    return [field for field, item in fields.items() if hides_secret(item)]


class Case:
    def __init__(self, trust: Trust, findings: Findings) -> None:
        self.trust, self.findings, self.doubt = trust, findings, findings.doubt
        self.governance, self.tenant = Governance(), ""
        self.whole = False  # whether every entry is shown
        self.index = -1  # of the entry that is being replayed
        self.subjects: Shelf[Subject] = Shelf(Subject)  # by position
        self.values: Shelf[dict[str, Any]] = Shelf(dict[str, Any])  # those disclosed, by entry
        self._notes: Shelf[str] = Shelf(str)
        self.shelves: tuple[Shelf[Any], ...] = (self.subjects, self.values, self._notes)

    def fail(self, check: Check, finding: str) -> None:
        self.findings.fail(check, f"K{self.index}: {finding}")

    def missing(self, check: Check, what: str) -> None:
        """An excerpt may leave out what the whole ledger must hold."""
        if self.whole:
            self.fail(check, f"The ledger does not have {what}.")
        else:
            self.doubt(check, f"The proof does not show {what}.")

    def note(self, kind: Note, key: str | int, value: str) -> None:
        self._notes.put(f"{kind} {key}", value)

    def noted(self, kind: Note, key: str | int) -> str:
        return self._notes.get(f"{kind} {key}") or ""

    def subject(self, subject_id: str) -> Subject | None:
        position = position_of(subject_id)
        subject = None if position is None else self.subjects.get(position)
        return subject if subject and subject.id == subject_id else None

    def action(self, action_id: str) -> ActionRecord | None:
        return subject if isinstance(subject := self.subject(action_id), ActionRecord) else None

    def task(self, task_id: str) -> TaskRecord | None:
        return subject if isinstance(subject := self.subject(task_id), TaskRecord) else None

    def enacted(self, proposal_id: str) -> Change | None:
        proposal = self.subject(proposal_id)
        return proposal.change if isinstance(proposal, Proposal) and proposal.state == "enacted" else None

    def disclosed(self, index: int | None) -> dict[str, Any]:
        """The values that the proof shows beside that entry."""
        return (None if index is None else self.values.get(index)) or {}

    def seen(self, action: ActionRecord) -> Seen:
        call = action.call
        withheld = frozenset((name, "") for name in _CALL_VALUES if getattr(call, name))
        seen = Seen(call_variables(call, action.id, action.key, {}), withheld)
        return seen.plus(**self.disclosed(action.values_at))

    def seen_with_result(self, action: ActionRecord) -> Seen:
        try:
            return self.seen(action).plus(result=self.result(action))
        except Withheld:
            return self.seen(action).lacking(("result", ""))

    def result(self, action: ActionRecord) -> Any:
        """Raises Withheld."""
        told = self.disclosed(action.result_at).get("result", {})
        if "result" not in told:
            raise Withheld
        return told["result"]

    def stands_for_one(self, value: Any, keyed: str) -> bool:
        """Only the store can compute a keyed digest, but one value must always give the same one."""
        if not (known := self.noted("keyed", plain := digest(value))):
            self.note("keyed", plain, keyed)
        return bool(keyed) and known in ("", keyed)
