"""Changes to governance: proposing one, checking that it still makes sense, and enacting it."""

from pointsman.core.actions import ActionRecord
from pointsman.core.changes import (
    Change,
    Proposal,
    Resolve,
    Resume,
    RevokeAgent,
    TakeOver,
    change_digest,
)
from pointsman.core.errors import Refused
from pointsman.core.governance import objection_to
from pointsman.core.reviews import Review, has_passed
from pointsman.core.spec import Ruling
from pointsman.core.text import millis
from pointsman.engine.plans.presence import has_role
from pointsman.engine.plans.steps import frozen_plan
from pointsman.engine.settling import move, record
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.store.transaction import Transaction, Values


def enact_unreviewed(tx: Transaction, change: Change) -> bool:
    """Returns whether the change needed no review, and so was made."""
    if not tx.governance.needs_no_review(change):
        return False
    if problem := objection(tx, change):
        raise Refused(problem)
    tx.append(e.Enacted(change=change))
    return True


def _review_of(tx: Transaction, change: Change) -> tuple[Ruling, list[str]]:
    task = tx.task_named(change.scope.removeprefix("task:")) if isinstance(change, Resume) else None
    of_task = task is not None and isinstance(change, Resume) and change.scope.startswith("task:")
    return tx.governance.review_of(change, task.grade if task and of_task else None)


def propose(
    tx: Transaction, change: Change, by: str, reason: str = "", values: Values | None = None
) -> Proposal:
    """The same change, proposed while its review is open, is that proposal."""
    digest = change_digest(change)
    earlier: list[Proposal] = tx.find(f"change {digest}", 1)
    if earlier and reconsider_proposal(tx, earlier[0]).state == "held":
        return earlier[0]
    if problem := objection(tx, change):
        raise Refused(problem)
    proposal_id, (grade, roles) = tx.new_id("c"), _review_of(tx, change)
    deadline = tx.now + millis(tx.governance.policy.spec.review_deadline)
    review = Review(f"{proposal_id}/r", digest, grade, tuple(roles), deadline)
    proposal: Proposal = tx.append(
        e.Proposed(subject=proposal_id, change=change, by=by, reason=reason, review=review), values
    )
    return proposal


def reconsider_proposal(tx: Transaction, proposal: Proposal) -> Proposal:
    if proposal.state != "held":
        return proposal
    review = proposal.review
    grade, roles = _review_of(tx, proposal.change)
    stale = (
        "The review that it needs has changed."
        if (grade, tuple(roles)) != (review.grade, review.roles)
        else None
    )
    if tx.now >= review.deadline:
        stale = "Nobody decided before its deadline."
    if problem := stale or objection(tx, proposal.change):
        proposal = tx.append(e.Dropped(subject=proposal.id, state="expired", reason=problem))
    elif has_passed(review, tx.governance.people):
        proposal = tx.append(e.Enacted(subject=proposal.id, change=proposal.change))
        _carry_out(tx, proposal)
    return proposal


def objection(tx: Transaction, change: Change) -> str | None:
    """Why the change cannot be made now, if it cannot."""
    if isinstance(change, Resolve):
        return _resolve_objection(tx, change)
    if isinstance(change, TakeOver):
        return _takeover_objection(tx, change)
    return objection_to(change, tx.governance, tx.now)


def _resolve_objection(tx: Transaction, change: Resolve) -> str | None:
    action = tx.action(change.action)
    if action.state not in ("in_doubt", "unknown_manual", "handed_over") and not action.contradicted:
        return f"{action.id} is {action.state}, so there is nothing to resolve."
    if action.state == "succeeded" and not change.happened:
        return f"{action.id} is recorded as done, and that stays. --happened acknowledges the late evidence."
    for index, entry in tx.history(action):
        if index <= change.seen:
            break
        if isinstance(entry, e.Dispatched) or (isinstance(entry, e.Answered) and entry.outcome != "lost"):
            return f"There is news of {action.id} since it was shown. Look at it again."
    return None


def _takeover_objection(tx: Transaction, change: TakeOver) -> str | None:
    task = tx.task(change.task)
    if task.phase != "stopped" or task.phase_at != change.seen:
        return f"{task.id} is {task.state}; only a blocked task can be taken over."
    if change.agent and not (task.plan and has_role(tx, change.agent, frozen_plan(tx, task).plan.role)):
        return f"{change.agent} does not have the plan's `role`. List it under `agent_roles` in the policy."
    return None


def _carry_out(tx: Transaction, proposal: Proposal) -> None:
    change = proposal.change
    voters = " and ".join(dict.fromkeys(vote.person for _, vote in proposal.review.votes))
    if isinstance(change, Resolve):
        resolved = e.Resolved(
            subject=change.action,
            state="succeeded" if change.happened else "failed",
            proposal=proposal.id,
            result=change.result,
            reason=f"{voters} found that it {'happened' if change.happened else 'did not happen'}.",
        )
        record(tx, resolved, tx.values(position_of(proposal.id) or 0))
    elif isinstance(change, RevokeAgent):
        for subject in tx.open_work():
            waits = isinstance(subject, ActionRecord) and subject.state in ("held", "ready")
            if waits and (action := tx.action(subject.id)).call.agent == change.name:
                move(tx, action, "denied", "Its agent was revoked.", "denied")
    elif isinstance(change, TakeOver):
        task, reason = tx.task(change.task), f"{change.person} took it over."
        if change.agent:
            tx.append(e.Reassigned(subject=task.id, agent=change.agent, reason=reason))
        phase = "open" if task.stopped_by == "empty" else task.stopped_in or "open"
        tx.append(e.Progressed(subject=task.id, phase=phase, proposal=proposal.id, reason=reason))
