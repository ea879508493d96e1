"""An auditor's question, answered from a whole ledger that has been replayed."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject
from pointsman.rules.actions import ActionRecord
from pointsman.rules.expressions import CALL_VARIABLES, ExpressionError, Seen, Withheld, expression
from pointsman.rules.policy import matches
from pointsman.rules.reviews import Review, counted_votes
from pointsman.rules.text import timestamp
from pointsman.rules.tools import ToolName
from pointsman.verify.actions import fields_in, in_clear
from pointsman.verify.state import ReplayState

COLUMNS = ("id", "time", "tool", "agent", "resource", "state", "approvers", "args", "undecided", "undoes")


class Question(Struct, frozen=True, kw_only=True):
    tools: list[str] = []
    since: int | None = None
    until: int | None = None
    where: str | None = None
    unsent: bool = False  # whether to list what was denied, rejected or never dispatched


class Query:
    """Give `observe` to the verifier, and take `rows` once it has read the proof."""

    def __init__(self, question: Question, case: ReplayState) -> None:
        if question.where is not None:
            expression(question.where).check((*CALL_VARIABLES, "result"), condition=True)
        self._question, self._case = question, case
        self.tools: set[ToolName] = set()
        self.ends = 0  # the time of the last entry
        self.rests_on_copies = False

    def observe(self, _index: int, entry: e.Entry, subject: Subject | None) -> None:
        self.ends = entry.time
        if isinstance(entry, e.Dispatched) and entry.attempt == 1 and isinstance(subject, ActionRecord):
            task = self._case.task(subject.call.task) if subject.call.plan else None
            if rewind := self._case.rewind_over(subject):
                approvers = f"{self._approvers(rewind.review)}, for the rewind {rewind.id}"
                self._case.note("approvers", subject.id, approvers)
            elif grant := self._case.grant_over(subject):
                self._case.note(
                    "approvers", subject.id, f"{self._approvers(grant.review)}, for the grant {grant.id}"
                )
            elif review := subject.review or (task and task.approval):
                via = "" if subject.review else f", for the plan of {subject.call.task}"
                self._case.note("approvers", subject.id, self._approvers(review) + via)

    def _approvers(self, review: Review) -> str:
        votes = counted_votes(review, self._case.governance.people)
        return "; ".join(f"{v.person} ({v.role}, {'signed' if v.signature else 'attested'})" for v in votes)

    def rows(self) -> Iterator[dict[str, Any]]:
        question = self._question
        for _, action in self._case.subjects:
            if not isinstance(action, ActionRecord) or not (action.attempts or question.unsent):
                continue
            self.tools.update(self._case.governance.names.of(action.call.tool))
            time = action.attempts[0].started if action.attempts else action.requested
            in_period = (question.since or 0) <= time and (question.until is None or time < question.until)
            if in_period and matches(question.tools or "*", action.call.tool, self._case.governance.names):
                try:
                    if question.where is None or self._seen(action, question.where).holds(question.where):
                        yield self._row(action, time, "")
                except Withheld:
                    yield self._row(action, time, "it needs values that are withheld, erased or secret")
                except ExpressionError as error:
                    yield self._row(action, time, str(error))

    def _seen(self, action: ActionRecord, where: str) -> Seen:
        seen = self._case.seen_with_result(action)
        if ("args", "") in seen.unknown and fields_in([where]) <= (clear := in_clear(action)).keys():
            seen, self.rests_on_copies = seen.plus(args=clear), self.rests_on_copies or bool(clear)
        return seen

    def _row(self, action: ActionRecord, time: int, undecided: str) -> dict[str, Any]:
        call, values = action.call, self._case.disclosed(action.values_at)
        approvers = self._case.noted("approvers", action.id) or ("the policy" if action.attempts else "")
        args = values.get("args", call.disclosed or None)
        state = "undone" if action.undone else action.state
        cells = (action.id, timestamp(time), call.tool.name, call.agent, call.resource, state, approvers)
        return dict(zip(COLUMNS, (*cells, args, undecided, call.undoes), strict=True))
