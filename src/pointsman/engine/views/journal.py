"""The ledger as rows that people read and filter."""

from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from pointsman.core.actions import ActionRecord
from pointsman.core.changes import (
    Accept,
    Activate,
    Change,
    Enrol,
    EnrolAgent,
    Erase,
    Invite,
    Redeem,
    Resolve,
    Resume,
    Retain,
    Revoke,
    RevokeAgent,
    RotateKey,
)
from pointsman.core.governance import scope_words
from pointsman.core.policy import Policy, matches
from pointsman.core.tasks import TaskRecord
from pointsman.core.text import span, timestamp
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction

_MOST_NAMED = 20
COLUMNS = (
    "index",
    "time",
    "type",
    "id",
    "state",
    "agent",
    "tool",
    "resource",
    "person",
    "observed",
    "detail",
)
_PAGE = 2000


class Filter(Struct, frozen=True, kw_only=True):
    id: str | None = None
    agent: str | None = None
    tool: str | None = None
    resource: str | None = None
    state: str | None = None
    since: int | None = None
    until: int | None = None


def page(tx: Transaction, start: int, wanted: Filter) -> tuple[list[dict[str, Any]], int]:
    """The wanted rows among the next entries, and where to go on."""
    end, rows = min(start + _PAGE, tx.size), []
    for index, text, _ in tx.entries(start, end):
        entry = e.decode(text)
        if (wanted.since or 0) <= entry.time < (wanted.until or entry.time + 1) and (
            row := _row(tx, index, entry, wanted)
        ):
            rows.append(row)
    return rows, max(start, end)


def _row(tx: Transaction, index: int, entry: e.Entry, wanted: Filter) -> dict[str, Any] | None:
    subject = tx.subject(entry.subject) if entry.subject else None
    call = (
        (entry.call if isinstance(entry, e.Decided) else subject.call)
        if isinstance(subject, ActionRecord)
        else None
    )
    agent = call.agent if call else subject.agent if isinstance(subject, TaskRecord) else ""
    state = getattr(entry, "state", None) or getattr(entry, "verdict", None) or getattr(entry, "phase", "")
    fits = (
        wanted.id in (None, entry.subject, call and call.task)
        and wanted.agent in (None, agent)
        and wanted.state in (None, state)
        and (wanted.tool is None or (call and matches(wanted.tool, call.tool, tx.governance.names)))
        and (
            wanted.resource is None
            or (call and (call.resource == wanted.resource or fnmatchcase(call.resource, wanted.resource)))
        )
    )
    if not fits:
        return None
    vote = getattr(entry, "vote", None)
    person = (
        vote.person
        if vote
        else entry.by
        if isinstance(entry, e.Halted | e.Proposed)
        else getattr(entry, "edited_by", "")
    )
    about = (call.tool.name, call.resource) if call else ("", "")
    observed = getattr(entry, "observed", None) or ""
    cells = (
        index,
        timestamp(entry.time),
        entry.type,
        entry.subject,
        state,
        agent,
        *about,
        person,
        observed,
        _detail(entry),
    )
    return dict(zip(COLUMNS, cells, strict=True))


def _detail(entry: e.Entry) -> str:
    match entry:
        case e.Opened():
            return entry.origin
        case e.Upgraded():
            return f"to version {entry.v}"
        case e.ClockSet():
            return f"back by {span(entry.by)}"
        case e.Named():
            prefix, was = entry.prefix and f", prefix {entry.prefix}", entry.was and f", was {entry.was}"
            return f"{entry.upstream}{prefix}{was}"
        case e.Enacted() | e.Proposed():
            return change_words(entry.change)
        case e.Halted():
            return f"{scope_words(entry.scope)}: {entry.reason}".removesuffix(": ")
        case e.Offered():
            return f"{entry.upstream}: {', '.join(entry.tools) or 'as pinned'}"
        case e.Voted():
            how = "signed" if entry.vote.signature else "attested"
            return f"{entry.vote.verdict} as {entry.vote.role}, {how}: {entry.vote.reason}".removesuffix(": ")
        case e.Dispatched():
            return f"attempt {entry.attempt}"
        case e.Answered():
            return f"attempt {entry.attempt}: {entry.outcome}"
        case e.Looked():
            return f"{entry.look.finding}. {entry.reason}".removesuffix(". ")
        case e.Undone():
            return f"by {entry.by}"
        case e.TaskOpened():
            return entry.title
        case e.Submitted():
            return f"{entry.submission.stage}, {entry.submission.grade}. {entry.reason}".removesuffix(". ")
        case e.StopPassed():
            return f"{entry.stage}. {entry.reason}"
        case e.Audited() if not entry.reason:
            return f"readings {entry.moment.replace('_', ' ')}"
        case e.Reassigned():
            return f"to {entry.agent}. {entry.reason}"
        case e.Attached():
            return entry.name
        case e.RiskNoted():
            return f"{entry.title} ({entry.score})"
        case e.RightNoted():
            return entry.asset
        case e.StateSet():
            return f"version {entry.version}"
        case e.SkillUsed():
            return f"{entry.skill} {entry.version}"
        case e.HandedOff():
            return f"{entry.kind} to {entry.to}"
        case e.Linked():
            return f"{entry.project}/{entry.task}"
        case e.Marked():
            return entry.label
    return str(getattr(entry, "reason", ""))


def _erased_words(change: Erase) -> str:
    named = list(change.subjects[:_MOST_NAMED])
    if unnamed := len(change.subjects) - len(named):
        named.append(f"and {unnamed:,} more")
    if change.settled_before:
        named.append(f"all that was settled before {timestamp(change.settled_before)}")
    return ", ".join(named)


def change_words(change: Change) -> str:
    match change:
        case Enrol():
            return f"enrol {change.name} as {', '.join(change.roles)}"
        case Revoke():
            return f"revoke {change.name}"
        case Invite():
            return f"invite {change.name} as {', '.join(change.roles)}"
        case Redeem():
            return f"add a passkey of {change.name}"
        case EnrolAgent():
            acts = f" for {change.person}" if change.person else ""
            return f"give the agent {change.name}{acts} a token for the tools {', '.join(change.tools)}"
        case RevokeAgent():
            return f"revoke the agent {change.name}"
        case RotateKey():
            return f"sign the ledger with the key {change.log_key}"
        case Activate():
            return f"activate the policy {Policy(change.policy).digest[:12]}"
        case Accept():
            return "accept tools of " + ", ".join(
                f"{name} ({len(tools)})" for name, tools in change.tools.items()
            )
        case Resume():
            return f"resume {scope_words(change.scope)}"
        case Erase():
            return f"erase the values of {_erased_words(change)}"
        case Retain():
            return f"erase the values of settled work once it is {span(change.age)} old"
        case Resolve():
            return f"resolve {change.action}: it {'happened' if change.happened else 'did not happen'}"
    return f"{change.person} {'closes' if change.close else 'takes over'} {change.task}"
