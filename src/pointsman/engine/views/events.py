"""What in the ledger is worth telling people about. No event holds an argument or a result."""

from typing import Any

from pointsman.core.actions import ActionRecord
from pointsman.core.changes import Proposal
from pointsman.core.errors import LedgerFault
from pointsman.core.governance import scope_words
from pointsman.core.lifecycle import UNFINISHED
from pointsman.core.text import shorten, timestamp
from pointsman.engine.context import log
from pointsman.engine.views.journal import change_words
from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject
from pointsman.store.transaction import Transaction

_PAGE = 500


def events_from(tx: Transaction, start: int) -> tuple[list[dict[str, Any]], int]:
    """The events among the next entries, and where to go on."""
    end, events = min(start + _PAGE, tx.size), []
    for index, text, _ in tx.entries(start, end):
        try:
            told = _event(tx, entry := e.decode(text))
        except LedgerFault as fault:
            log.error("Nobody is told of K%s. %s", index, fault)
            continue
        if told:
            where = {"tenant": tx.tenant, "ledger": tx.governance.origin, "index": index}
            events.append(told | where | {"time": timestamp(entry.time)})
    return events, max(start, end)


def _event(tx: Transaction, entry: e.Entry) -> dict[str, Any] | None:
    if isinstance(entry, e.Halted):
        summary = f"{entry.by} halted {scope_words(entry.scope)}"
        return {"event": "halted", "id": None, "state": "halted", "summary": summary, "reason": entry.reason}
    if not entry.subject or isinstance(entry, e.Dispatched) or getattr(entry, "state", "") == "ready":
        return None
    if isinstance(entry, e.HandedOff):
        return _handoff(tx, entry)
    subject = tx.subject(entry.subject)
    event, state = _kind(tx, entry, subject)
    if event is None:
        return None
    told = {"event": event, "id": subject.id, "state": state, "reason": getattr(entry, "reason", "")}
    if isinstance(subject, ActionRecord):
        call = subject.call
        summary = f"{call.agent}: {call.tool.name} {call.resource}".strip()
        facts = {"agent": call.agent, "tool": call.tool.name, "resource": call.resource or None}
        return told | facts | {"summary": summary, "contradicted": subject.contradicted}
    return told | {
        "summary": shorten(
            change_words(subject.change) if isinstance(subject, Proposal) else subject.title, 300
        )
    }


def _handoff(tx: Transaction, entry: e.HandedOff) -> dict[str, Any]:
    agents = tx.governance.policy.spec.agent_roles.get(entry.to, [])
    return {
        "event": "handoff",
        "id": entry.subject,
        "state": entry.task_state,
        "agent": entry.agent,
        "kind": entry.kind,
        "to": entry.to,
        "agents": agents,
        "cites": [f"K{index}" for index in entry.cites],
        "hashes": list(entry.hashes),
        "summary": f"{entry.agent}: {entry.kind} to {entry.to or 'nobody'}",
        "reason": "",
    }


def _kind(tx: Transaction, entry: e.Entry, subject: Subject) -> tuple[str | None, str]:
    if isinstance(entry, e.ActionEntry) and isinstance(subject, ActionRecord):
        before = _state_before(tx, entry)
        late = before is not None and before not in UNFINISHED
        if late and subject.contradicted and isinstance(entry, e.Answered | e.Looked):
            return "unknown", entry.state
        if entry.state == before and not isinstance(entry, e.Revised):
            return None, ""
        named = {"held": "held", "unknown_manual": "unknown"}
        return named.get(entry.state) if entry.state in UNFINISHED else "finished", entry.state
    if isinstance(entry, e.Audited) and entry.verdict:
        return "blocked" if entry.verdict == "blocked" else "finished", entry.verdict
    if isinstance(entry, e.TurnedBack):
        return "finished", "turned_back"
    # A change that its proposer's own vote passed never waited for anyone.
    waits = isinstance(entry, e.Voted) and isinstance(subject, Proposal) and len(subject.review.roles) > 1
    first_vote = (
        waits and subject.review is not None and subject.review.votes[0][1] == getattr(entry, "vote", None)
    )
    return "held" if first_vote or (isinstance(entry, e.Submitted) and entry.review) else None, "held"


def _state_before(tx: Transaction, entry: e.Entry) -> str | None:
    while entry.prev is not None:
        entry, _ = tx.entry(entry.prev)
        if isinstance(entry, e.ActionEntry):
            return entry.state
    return None
