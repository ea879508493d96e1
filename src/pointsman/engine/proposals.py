"""Changes to governance: proposing one, checking that it still makes sense, and enacting it."""

import re
from typing import Any

from pointsman.audit import erasure
from pointsman.config.settings import MATRIX_ID, SLACK_ID
from pointsman.engine.grants import unlike_its_action
from pointsman.engine.plans.steps import frozen_plan, open_outcomes, roles_of, task_actions
from pointsman.engine.records import move, record
from pointsman.engine.requests import check_label, check_name
from pointsman.engine.tasks import turn_back
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.rules.actions import ActionRecord
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.expressions import RULE_VARIABLES, expression
from pointsman.rules.governance import (
    Accept,
    Activate,
    Change,
    Enrol,
    EnrolAgent,
    Erase,
    Grant,
    Invite,
    Proposal,
    Redeem,
    Resolve,
    Resume,
    Retain,
    RevokeAgent,
    Rewind,
    TakeOver,
    change_digest,
    objection_to,
    requester_of,
)
from pointsman.rules.reviews import Review, has_passed
from pointsman.rules.spec import Ruling, SignedPolicy
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.text import millis
from pointsman.rules.validation import check_policy, convert
from pointsman.store.transaction import Transaction, Values
from pointsman.store.upkeep import rekey

_KEY = re.compile(
    rf"(ssh-ed25519 \S+|(webauthn|jws) \S+ \S+ \S+|oidc \S+ [ -~]+|matrix {MATRIX_ID}|slack {SLACK_ID})"
)
_LONGEST_GRANT = "30d"


def check_document(policy: dict[str, Any]) -> None:
    check_policy(convert(policy, SignedPolicy))


def check_change(change: Change) -> None:
    if isinstance(change, Enrol | Invite | Redeem):
        check_name(change.name, "a person")
        keys = change.keys if isinstance(change, Enrol) else (change.key,)
        if not keys or not all(_KEY.fullmatch(key) and key.isprintable() for key in keys):
            raise BadInput("A person needs a key, in one of the forms that docs/reference/formats.md gives.")
    if isinstance(change, Enrol | Invite):
        for role in change.roles or ("",):
            check_name(role, "a role")
    if isinstance(change, EnrolAgent):
        check_name(change.name, "an agent")
        for glob in change.tools or ("",):
            check_label(glob, "A permitted tool")
        if not re.fullmatch("([0-9a-f]{64})?", change.token):
            raise BadInput("An agent's `token` is the SHA-256 of the token, in hexadecimal.")
    if isinstance(change, Activate):
        check_document(change.policy)
    if isinstance(change, Accept) and not (change.tools and all(change.tools.values())):
        raise BadInput("Name the tools to accept.")
    if isinstance(change, Erase) and not (change.subjects or change.settled_before > 0):
        raise BadInput("Name what to erase.")
    if isinstance(change, Retain) and change.age < 0:
        raise BadInput("An age cannot be negative.")
    if isinstance(change, Rewind) and not (change.actions and change.grades and "deny" not in change.grades):
        raise BadInput("A rewind names its actions, and the grades that their undos need.")
    if isinstance(change, Grant):
        check_label(change.tool, "A grant's tool")
        if not 0 < change.lasts <= millis(_LONGEST_GRANT):
            raise BadInput(
                f"A grant lasts more than no time, and at most {_LONGEST_GRANT}. For longer, write a rule."
            )
        if change.when:
            expression(change.when).check((*RULE_VARIABLES, "preview"), condition=True)
    if isinstance(change, Resolve) and change.result:
        raise BadInput("Give the result itself, beside the change.")


def enact_unreviewed(tx: Transaction, change: Change) -> bool:
    """Returns whether the change needed no review, and so was made."""
    if not tx.governance.needs_no_review(change):
        return False
    if problem := objection(tx, change):
        raise Refused(problem)
    before = tx.governance.policy
    tx.append(e.Enacted(change=change))
    rekey(tx, before)
    return True


def _review_of(tx: Transaction, change: Change) -> tuple[Ruling, list[str]]:
    task = None
    if isinstance(change, Resume) and change.scope.startswith("task:"):
        task = tx.task_named(change.scope.removeprefix("task:"))
    return tx.governance.review_of(change, task.grade if task else None)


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
    review = Review(f"{proposal_id}/r", digest, grade, tuple(roles), deadline, requester_of(change))
    proposal: Proposal = tx.append(
        e.Proposed(subject=proposal_id, change=change, by=by, reason=reason, review=review), values
    )
    return proposal


def reconsider_proposal(tx: Transaction, proposal: Proposal) -> Proposal:
    if proposal.state != "held":
        return proposal
    review = proposal.review
    grade, roles = _review_of(tx, proposal.change)
    stale = None
    if tx.now >= review.deadline:
        stale = "Nobody decided before its deadline."
    elif (grade, tuple(roles)) != (review.grade, review.roles):
        stale = "The review that it needs has changed."
    elif isinstance(grant := proposal.change, Grant) and any(
        grant.ends_at_halt(scope) and index > (position_of(proposal.id) or 0)
        for scope, index in tx.governance.last_halted.items()
    ):
        stale = "A halt ended it."
    if problem := stale or objection(tx, proposal.change):
        proposal = tx.append(e.Dropped(subject=proposal.id, state="expired", reason=problem))
    elif has_passed(review, tx.governance.people):
        before = tx.governance.policy
        proposal = tx.append(e.Enacted(subject=proposal.id, change=proposal.change))
        rekey(tx, before)
        _carry_out(tx, proposal)
    return proposal


def objection(tx: Transaction, change: Change) -> str | None:
    """Why the change cannot be made now, if it cannot."""
    if isinstance(change, Resolve):
        return _resolve_objection(tx, change)
    for action_id in change.actions if isinstance(change, Rewind) else ():
        tx.action(action_id)  # raises NotFound
    if isinstance(change, Grant) and (problem := unlike_its_action(tx, change)):
        return problem
    if isinstance(change, TakeOver):
        return _closing_objection(tx, change) if change.close else _takeover_objection(tx, change)
    if isinstance(change, Erase) and (problem := erasure.first_obstacle(tx, change.subjects)):
        return problem
    if isinstance(change, Accept) and not change.tools.keys() <= tx.governance.pins.keys():
        # An upstream's first definitions come from the upstream, and from nobody's word.
        return "No such upstream has offered any tools. `pointsman tools list` lists them."
    return objection_to(change, tx.governance, tx.now)


def _resolve_objection(tx: Transaction, change: Resolve) -> str | None:
    action = tx.action(change.action)
    if (action.effect != "not_ruled_out" or action.state == "running") and not action.contradicted:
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
    if change.agent and not (task.plan and frozen_plan(tx, task).plan.role in roles_of(tx, change.agent)):
        return f"{change.agent} does not have the plan's `role`. List it under `agent_roles` in the policy."
    return None


def _closing_objection(tx: Transaction, change: TakeOver) -> str | None:
    task = tx.task(change.task)
    if not task.can_be_closed or task.phase_at != change.seen:
        return f"{task.id} is {task.state}; only a task that is blocked or rejected can be closed."
    if change.agent:
        return "A task that is closed goes to no agent."
    for action in [each for each in task_actions(tx, task) if each.unfinished] + open_outcomes(tx, task):
        return f"{action.id} is {action.state}. Settle it first: see `pointsman show {action.id}`."
    return None


def _carry_out(tx: Transaction, proposal: Proposal) -> None:
    match change := proposal.change:
        case Resolve():
            _resolve(tx, proposal, change)
        case RevokeAgent():
            _stop_work_of(tx, change.name)
        case Erase():
            erasure.carry_out(tx, change, f"{proposal.by} asked for it, in {proposal.id}. {proposal.reason}")
        case TakeOver():
            _take_over(tx, proposal, change)


def _resolve(tx: Transaction, proposal: Proposal, change: Resolve) -> None:
    voters = " and ".join(dict.fromkeys(vote.person for _, vote in proposal.review.votes))
    resolved = e.Resolved(
        subject=change.action,
        state="succeeded" if change.happened else "failed",
        proposal=proposal.id,
        result=change.result,
        reason=f"{voters} found that it {'happened' if change.happened else 'did not happen'}.",
    )
    record(tx, resolved, tx.values(position_of(proposal.id) or 0))


def _stop_work_of(tx: Transaction, agent: str) -> None:
    reason = "Its agent was revoked."
    for subject in tx.open_work():
        if isinstance(subject, ActionRecord):
            if subject.call.agent == agent and subject.state in ("held", "ready"):
                move(tx, subject, "denied", reason, "denied")
        elif isinstance(subject, TaskRecord) and subject.agent == agent and _may_send_steps(tx, subject):
            turn_back(tx, subject, reason)


def _may_send_steps(tx: Transaction, task: TaskRecord) -> bool:
    """An audit or a rollback may go on without its agent, unless a retry could follow it."""
    if task.phase == "open":
        return task.submission is not None and task.submission.plan is not None
    if task.plan is None:
        return False
    return "running" in (task.phase, task.stopped_in) or any(frozen_plan(tx, task).plan.retries.values())


def _take_over(tx: Transaction, proposal: Proposal, change: TakeOver) -> None:
    task, reason = tx.task(change.task), f"{change.person} took it over."
    phase = "open" if task.stopped_by == "empty" else task.stopped_in or "open"
    if change.close:
        phase, reason = "closed", f"{change.person} closed it. {proposal.reason or task.reason}"
    elif change.agent:
        tx.append(e.Reassigned(subject=task.id, agent=change.agent, reason=reason))
    tx.append(e.Progressed(subject=task.id, phase=phase, proposal=proposal.id, reason=reason))
