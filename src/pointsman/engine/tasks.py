"""A task's stops: opening it, submitting to the next stop, and what a review of one leads to."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pointsman.engine.context import Context
from pointsman.engine.drafts import new_review
from pointsman.engine.requests import check_label, check_name, snapshot
from pointsman.ledger import entries as e
from pointsman.rules import authority
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.limits import LIMITS
from pointsman.rules.policy import strictest
from pointsman.rules.reviews import has_passed
from pointsman.rules.sealed import seal
from pointsman.rules.spec import Grade, Ruling
from pointsman.rules.tasks import APPROVAL, EXPIRED, Submission, TaskRecord, next_stop, stops
from pointsman.rules.text import millis, shorten, timestamp
from pointsman.store.transaction import Transaction, Values

_MARKER = re.compile(r"[Kk]([0-9]{1,17})")


def open_task(
    tx: Transaction, title: str, owner: str, grade: Grade, agent: str = "", person: str = ""
) -> TaskRecord:
    """An unfinished task with the same title is that task: opening it again can only raise its grade."""
    check_label(title, "A title")
    if agent:
        check_name(agent, "an agent")
    if owner not in tx.governance.people:
        raise BadInput(f"A task's owner must be enrolled. `pointsman people add {owner}` does that.")
    key = tx.keyed("title", " ".join(title.casefold().split()))
    least: Ruling = grade
    for task in tx.find(key, 1):
        if task.phase != "closed":
            return _raise_grade(tx, task, grade)
        if task.state == "closed":  # closing a task by hand is no way to a lower grade
            least = strictest((task.grade, grade))
    opened = e.TaskOpened(
        subject=tx.new_id("t"),
        title=title,
        owner=owner,
        agent=agent,
        person=person,
        grade=least,
        staged=True,
        keys=(key,),
    )
    return submit(tx, tx.append(opened), {})


def _raise_grade(tx: Transaction, task: TaskRecord, grade: Ruling) -> TaskRecord:
    if strictest((task.grade, grade)) == task.grade:
        return task
    if task.phase != "open":
        raise Refused(f"{task.id} has this title and is {task.phase}. Halt it, or choose another title.")
    stop = next_stop(replace(task, grade=grade), tx.governance.policy)
    if task.submission and stop and stop.name == task.submission.stage and not stop.check_claims:
        return resubmit(tx, task, replace(task.submission, grade=grade), "Its grade has risen.")
    return admit_again(tx, task, grade, "Its grade has risen.")


def admit_again(tx: Transaction, task: TaskRecord, grade: Ruling, reason: str) -> TaskRecord:
    """At a higher grade, which may have stops that come before the one where it stands."""
    first = stops(replace(task, grade=grade), tx.governance.policy)[0]
    return put_to_stop(tx, task, _submission(task, first.name, grade, {}), reason=reason)


def _submission(task: TaskRecord, stage: str, grade: Ruling, files: dict[str, str]) -> Submission:
    return Submission(stage=stage, grade=grade, agent=task.agent, person=task.person, files=files)


def check_agent(task: TaskRecord, agent: str) -> None:
    if agent and task.agent not in ("", agent):
        raise Refused(f"{task.id} belongs to the agent {task.agent}. Submit as that agent.", "denied")


def check_open(tx: Transaction, task: TaskRecord) -> None:
    if task.phase == "stopped":
        raise Refused(
            f"{task.id} is blocked. A person must take it over: `pointsman task takeover {task.id}`."
        )
    if task.phase != "open":
        raise Refused(f"{task.id} is {task.state}, so nothing can be submitted to it.")
    if halt := tx.governance.halt_over([f"task:{task.id}"]):
        raise Refused(authority.halt_words(halt), "halted")


def submit(
    tx: Transaction,
    task: TaskRecord,
    files: dict[str, str],
    grade: Grade | None = None,
    failures: list[str] | None = None,
) -> TaskRecord:
    """An open review is replaced, and its votes are void.

    `files` holds each file's SHA-256 by its name. `failures` is what a check of claims among them found.
    """
    check_open(tx, task)
    if sha256(b"") in files.values():
        raise BadInput("A file is empty, so there is nothing to review.")
    risen = replace(task, grade=strictest((task.grade, grade or task.grade)))
    # With no stop left, as after a takeover, the last is passed again.
    stop = next_stop(risen, tx.governance.policy) or stops(risen, tx.governance.policy)[-1]
    if not task.staged or (stop.name == APPROVAL and (task.plan or task.round)):
        raise Refused(f"This stop takes a plan, not files: `pointsman plan run FILE --task {task.id}`.")
    submission = _submission(task, stop.name, risen.grade, files)
    if submission == task.submission and not failures:
        return task
    if failures is None and stop.check_claims:
        raise Refused(f"The stop {stop.name} checks claims. Submit claims.json with its sources.json.")
    if failures is not None:
        words = f"Its claims failed their check. {' '.join(failures)}" if failures else ""
        reason = shorten(words, LIMITS.reason_characters)
        task = tx.append(e.ClaimsChecked(subject=task.id, files=files, failures=len(failures), reason=reason))
    return task if failures else put_to_stop(tx, task, submission)


def put_to_stop(
    tx: Transaction,
    task: TaskRecord,
    submission: Submission,
    values: Values | None = None,
    reason: str = "",
    deadline_ms: int = 0,
) -> TaskRecord:
    deadline_ms = deadline_ms or millis(tx.governance.policy.spec.review_deadline)
    if task.unproven and (submission.stage not in task.passed or submission.plan):
        raise Refused(f"The claims of {task.id} failed their check. Mend them, and submit them again.")
    review, named = None, tuple(name for name in task.summoned if name in tx.governance.people)
    if named or not _passes_by_rule(tx, task, submission):
        submission = replace(submission, grade=strictest((submission.grade, "gentle")))
        digest = submission.review_digest(task.id)
        review = new_review(
            tx,
            f"{task.id}/r{task.last}",
            digest,
            submission.grades(task.staged),
            deadline_ms,
            submission.person,
        )
        review = replace(review, named=named, user=submission.asker)
    entry = e.Submitted(
        subject=task.id, submission=submission, deadline=tx.now + deadline_ms, review=review, reason=reason
    )
    task = tx.append(entry, values)
    return task if review else _pass_stop(tx, task, "The policy approves it.")


def _passes_by_rule(tx: Transaction, task: TaskRecord, submission: Submission) -> bool:
    # What people rejected or stopped, only people bring back.
    halted = tx.governance.halted_since(task.phase_at, [f"task:{task.id}"])
    if task.track == "siding" or task.phase != "open" or task.review or halted:
        return False
    if submission.plan and submission.plan.grade != "allow":
        return False
    if not task.staged:
        return True
    stages = stops(replace(task, grade=submission.grade), tx.governance.policy)
    condition = next((stage.pass_when for stage in stages if stage.name == submission.stage), None)
    facts = {"id": task.id, "title": task.title, "grade": submission.grade, "revision": task.revision}
    agent = {"name": submission.agent, "person": submission.person}
    try:
        variables = Variables({"task": facts, "agent": agent, "files": submission.files})
        return condition is not None and variables.holds(condition)
    except ExpressionError:
        return False


def _pass_stop(tx: Transaction, task: TaskRecord, reason: str) -> TaskRecord:
    stage = task.submission.stage if task.submission else ""
    task = tx.append(e.StopPassed(subject=task.id, stage=stage, reason=reason))
    if task.phase == "open" and next_stop(task, tx.governance.policy) is None:
        tx.append(e.Progressed(subject=task.id, phase="auditing", reason="It has passed every stop."))
    return tx.task(task.id)


def resubmit(tx: Transaction, task: TaskRecord, submission: Submission, reason: str) -> TaskRecord:
    values = tx.values(task.plan_at) if submission.plan and task.plan_at else None
    return put_to_stop(tx, task, submission, values, reason)


def approve_again(tx: Transaction, task: TaskRecord, reason: str) -> TaskRecord:
    return resubmit(tx, task, replace(_submission(task, APPROVAL, task.grade, {}), plan=task.plan), reason)


def turn_back(tx: Transaction, task: TaskRecord, reason: str) -> TaskRecord:
    tx.append(e.TurnedBack(subject=task.id, reason=reason))
    return tx.task(task.id)


def reconsider_task(tx: Transaction, task: TaskRecord) -> TaskRecord:
    """After a vote, a halt, a revocation, a new policy, or the passing of time."""
    governance, review = tx.governance, task.review
    if review and task.submission:
        if tx.now >= review.deadline:
            return turn_back(tx, task, f"{EXPIRED}: nobody decided before {timestamp(review.deadline)}.")
        if authority.predates_halt(review, task.scopes(governance), governance):
            return resubmit(tx, task, task.submission, "It was voted on before a halt.")
        if set(review.named) - set(governance.people):
            return resubmit(tx, task, task.submission, "A person whom it named is no longer enrolled.")
        if not authority.covers(review, task.submission.grades(task.staged), governance):
            return resubmit(tx, task, task.submission, "The policy now asks for more.")
        return _pass_stop(tx, task, "People approved it.") if has_passed(review, governance.people) else task
    writes = task.phase in ("running", "undoing") and task.approved_at is not None
    if writes and not authority.approval_stands(task, governance):
        return approve_again(tx, task, "A halt or a revocation has ended its approval.")
    return task


def mark(tx: Transaction, task: TaskRecord, label: str, payload: Any) -> int:
    """Record a labelled payload. Returns its marker, which is its ledger index."""
    check_label(label, "A label")
    sealed = seal(snapshot({"payload": payload}, "payload")["payload"], tx.random)
    tx.append(e.Marked(subject=task.id, label=label, payload=sealed.digest()), {"payload": sealed})
    return tx.size - 1


def check_follower(task: TaskRecord, agent: str) -> None:
    """Raises Refused unless the task is this agent's. One that has no agent yet is for people to follow."""
    if task.agent != agent:
        whose = "another agent's task" if task.agent else "no agent's task yet"
        raise Refused(f"{task.id} ({task.state}) is {whose}.", "denied")


def marked(tx: Transaction, task_id: str, marker: Any, kind: type[e.Entry]) -> int | None:
    """The index that a marker such as K12 names, if that is an entry of this kind about this task."""
    match = _MARKER.fullmatch(marker.strip()) if isinstance(marker, str) else None
    if match is None or int(match[1]) >= tx.size:
        return None
    entry, _ = tx.entry(int(match[1]))
    return int(match[1]) if isinstance(entry, kind) and entry.subject == task_id else None


def cited_evidence(tx: Transaction, hypothesis: int | None) -> list[e.Attached]:
    entry = None if hypothesis is None else tx.entry(hypothesis)[0]
    cited = (tx.entry(index)[0] for index in (entry.cites if isinstance(entry, e.Hypothesised) else ()))
    return [each for each in cited if isinstance(each, e.Attached)]


async def lost_evidence(ctx: Context, evidence: Sequence[e.Attached]) -> str | None:
    for each in evidence:
        if not ctx.evidence_store or await asyncio.to_thread(ctx.evidence_store.get, each.sha256) is None:
            return f"The evidence `{each.name}` is missing from its store, or altered. Attach it again."
    return None
