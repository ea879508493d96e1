"""Check 18, as far as it is about a task's own entries: stops, takeovers and verdicts."""

from pointsman.ledger import entries as e
from pointsman.rules import authority
from pointsman.rules.actions import ActionRecord
from pointsman.rules.expressions import ExpressionError, Variables, Withheld
from pointsman.rules.governance import TakeOver
from pointsman.rules.reviews import has_passed
from pointsman.rules.spec import STRICTNESS
from pointsman.rules.tasks import PlanSeal, Submission, TaskRecord, next_stop, stops
from pointsman.verify.checks import Check
from pointsman.verify.state import ReplayState

_Steps = dict[str, ActionRecord | None]


def check_task(case: ReplayState, task: TaskRecord, entry: e.TaskEntry) -> None:
    """`task` is as it was before the entry."""
    problem = None
    if isinstance(entry, e.StopPassed) and task.submission:
        problem = _unpassed(case, task, task.submission, entry.time)
    elif isinstance(entry, e.Progressed) and entry.proposal:
        case.note("takeover", task.id, entry.proposal)
        change = case.enacted(entry.proposal)
        if not isinstance(change, TakeOver) or (change.task, change.seen) != (task.id, task.phase_at):
            problem = "goes on, although nobody took it over"
        elif change.close != (entry.phase == "closed"):
            problem = "is not taken over in the way that was signed"
    elif isinstance(entry, e.Attached):
        case.note("evidence", case.index, task.id)
    elif isinstance(entry, e.Hypothesised):
        if not all(case.noted("evidence", index) == task.id for index in entry.cites):
            problem = "has a hypothesis that cites what is not its evidence"
    elif isinstance(entry, e.Reassigned):
        if not any(entry.agent in agents for agents in case.governance.policy.spec.agent_roles.values()):
            problem = f"goes to {entry.agent}, to whom the policy gives no role"
    elif (
        isinstance(entry, e.Audited) and entry.moment in ("after", "after_undo") and entry.phase != "undoing"
    ):
        problem = _unfounded(case, task, entry)
    if problem:
        case.fail(Check.PLANS, f"{task.id} {problem}.")


def _unpassed(case: ReplayState, task: TaskRecord, submission: Submission, now: int) -> str | None:
    governance, review = case.governance, task.review
    if submission.plan and STRICTNESS[submission.plan.grade] > STRICTNESS[submission.grade]:
        return "is reviewed at a lower grade than its plan has"
    if absent := set(task.summoned) & set(governance.people) - set(review.named if review else ()):
        return f"passes {submission.stage} without {min(absent)}, who answers for a high risk"
    if review is None:
        return None if _passes_by_rule(case, task, submission) else "passes a stop that needs a review"
    if not authority.covers(review, submission.grades(task.staged), governance) or not has_passed(
        review, governance.people
    ):
        return f"passes {submission.stage} without the votes that a {task.grade} task needs"
    if now >= review.deadline or authority.predates_halt(review, task.scopes(governance), governance):
        return f"passes {submission.stage} on votes that have lapsed"
    return None


def _passes_by_rule(case: ReplayState, task: TaskRecord, submission: Submission) -> bool:
    if submission.plan and submission.plan.grade != "allow":
        return False
    if not task.staged:
        return True
    conditions = {stage.name: stage.pass_when for stage in stops(task, case.governance.policy)}
    if (condition := conditions.get(submission.stage)) is None:
        return False
    agent = {"name": submission.agent, "person": submission.person}
    facts = {"id": task.id, "title": task.title, "grade": task.grade}
    seen = Variables({"agent": agent, "files": submission.files})
    # The rule was asked before the submission, which may have begun a revision.
    revisions = (task.revision, task.revision - 1)
    try:
        return any(seen.plus(task=facts | {"revision": n}).holds(condition) for n in revisions)
    except ExpressionError:
        return False


def _unfounded(case: ReplayState, task: TaskRecord, entry: e.Audited) -> str | None:
    """Why an audit's conclusion does not follow from the ledger, if it does not."""
    if entry.verdict == "resolved" and (stop := next_stop(task, case.governance.policy)):
        return f"is resolved before its stop {stop.name}"
    if task.plan is None:
        return None
    steps = {step_id: case.step(task, step_id) for step_id in task.plan.steps}
    if any(action and action.call.agent == entry.auditor for action in steps.values()):
        return f"is audited by {entry.auditor}, which did the work"
    if entry.moment == "after":
        return _not_done(case, task, task.plan, steps) or _unchecked(case, task, task.plan, entry)
    if not case.whole:
        case.doubt(Check.PLANS, "That no step was left standing shows only in the whole ledger.")
    return _not_undone(case, task, task.plan, steps)


def _not_done(case: ReplayState, task: TaskRecord, plan: PlanSeal, steps: _Steps) -> str | None:
    for step_id, action in steps.items():
        if action is None:
            case.missing(Check.PLANS, f"the step {step_id} of {task.id}")
        elif not case.governance.names.same(action.call.tool, plan.steps[step_id]):
            return f"passes its audit with a call of {action.call.tool.name} as the step {step_id}"
        elif action.state != "succeeded":
            return f"passes its audit, although the step {step_id} is {action.state}"
    return None


def _not_undone(case: ReplayState, task: TaskRecord, plan: PlanSeal, steps: _Steps) -> str | None:
    for step_id, action in steps.items():
        if action and action.failed_unproven:
            return f"is rolled back, although the step {step_id} may have taken effect"
        if action is None or action.call.read or not action.holds_business_key:
            continue
        call = action.call
        only_joined = (call.task, call.round, call.step) != (task.id, task.round, step_id)
        undone_by_hand = case.noted("takeover", task.id) and step_id not in plan.undo_steps
        if not only_joined and not undone_by_hand:
            return f"is rolled back, although the step {step_id} is not undone"
    return None


def _unchecked(case: ReplayState, task: TaskRecord, plan: PlanSeal, entry: e.Audited) -> str | None:
    if len(entry.checks) == len(plan.reads):
        return None
    try:
        expected = len(case.plan(task).plan.expect)
    except Withheld:
        case.doubt(Check.PLANS, "Whether every expectation was checked shows only in the disclosed plan.")
        return None
    return None if len(entry.checks) >= expected else "passes its audit with expectations unchecked"
