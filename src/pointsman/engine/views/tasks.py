"""A task as people see it."""

from pointsman.core.actions import ActionRecord
from pointsman.core.errors import LedgerFault
from pointsman.core.governance import Governance, Halt
from pointsman.core.sealed import credentials_in
from pointsman.core.tasks import APPROVAL, TaskRecord, next_stop, stops, track_of
from pointsman.core.text import timestamp
from pointsman.engine.plans.steps import step_actions, unknown_outcomes
from pointsman.engine.tasks.registers import state_of
from pointsman.engine.undo import latest_undo
from pointsman.engine.views.reviews import View, halt_view, place_view, resume_command, review_view, shown
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction

_SECTIONS: dict[type[e.Entry], str] = {
    e.Attached: "evidence",
    e.Hypothesised: "hypotheses",
    e.RiskNoted: "risks",
    e.RightNoted: "rights",
    e.Learned: "lessons",
}


def task_view(tx: Transaction, task: TaskRecord, reveal: bool = False) -> View:
    governance, submission = tx.governance, task.submission
    history = list(tx.history(task))
    halt = governance.halt_over(task.scopes(governance)) if task.phase != "closed" else None
    plan, before = _plans(tx, task, history, reveal)
    audits = [(index, entry) for index, entry in history if isinstance(entry, e.Audited) and entry.reason]
    return task_summary(task, governance) | {
        "stops": [
            {"name": stop.name, "passed": stop.name in task.passed} for stop in stops(task, governance.policy)
        ],
        "stage": submission.stage if submission else None,
        "files": submission.files if submission else {},
        "plan": plan,
        "place": place_view(task.plan.place if task.plan else None),
        "masked": list(credentials_in(plan)),
        "before": before,
        "steps": _steps(tx, task, plan) if plan else [],
        "checks": list(audits[0][1].checks) if audits else [],
        "readings": shown(tx.values(audits[0][0])).get("readings", []) if audits else [],
        "markers": [
            {"marker": f"K{i}", "label": m.label} for i, m in history[::-1] if isinstance(m, e.Marked)
        ],
        **case_file(tx, history),
        "shared_state": state_of(tx, task),
        "review": task.review
        and submission
        and review_view(tx, task.review, submission.review_digest(task.id)),
        "halted": halt and halt_view(halt),
        "phase_at": task.phase_at,
        "next": _next_for_task(tx, task, halt),
    }


def case_file(tx: Transaction, history: list[tuple[int, e.Entry]]) -> dict[str, list[View]]:
    """What people and agents have added to a task, the earliest first."""
    sections: dict[str, list[View]] = {name: [] for name in _SECTIONS.values()}
    for index, entry in reversed(history):
        if isinstance(entry, e.Contributed) and (section := _SECTIONS.get(type(entry))):
            own = (name for name in entry.__struct_fields__ if name not in e.Contributed.__struct_fields__)
            row = {name: getattr(entry, name) for name in own}
            if entry.digests():
                row |= shown(tx.values(index)) or dict.fromkeys(entry.digests(), "[erased]")
            if isinstance(entry, e.Hypothesised):
                row["cites"] = [f"K{cited}" for cited in entry.cites]
            sections[section].append({"marker": f"K{index}", "by": entry.agent or entry.person, **row})
    return sections


def task_summary(task: TaskRecord, governance: Governance) -> View:
    return {
        "id": task.id,
        "kind": "task",
        "state": task.state,
        "track": track_of(task, governance),
        "verdict": task.verdict,
        "checked": task.checked,
        "title": task.title,
        "owner": task.owner or None,
        "agent": task.agent or None,
        "grade": task.grade,
        "revision": task.revision,
        "attempt": task.attempt,
        "erased": task.erased,
        "reason": task.reason,
        "requested": timestamp(task.requested),
    }


def _plans(
    tx: Transaction, task: TaskRecord, history: list[tuple[int, e.Entry]], reveal: bool
) -> tuple[View | None, View | None]:
    """The frozen plan, and the revision before it."""
    if task.plan is None or task.plan_at is None:
        return None, None
    sealed = tx.values(task.plan_at).get("plan")
    submitted = task.submission.plan if task.submission and task.submission.plan else task.plan
    if sealed and sealed.digest() != submitted.digest:
        raise LedgerFault(f"The plan stored for {task.id} is not its own. Run `pointsman verify`.")
    frozen = sealed.shown(reveal) if sealed else None
    for index, entry in history:
        if isinstance(entry, e.Submitted) and entry.submission.plan not in (None, task.plan):
            return frozen, shown(tx.values(index), reveal).get("plan", {}).get("plan")
    return frozen, None


def _steps(tx: Transaction, task: TaskRecord, frozen: View) -> list[View]:
    # An earlier round's actions are not those of a plan that has yet to be approved.
    actions = step_actions(tx, task) if task.phase != "open" or task.approved_at else {}
    return [
        {"args": {}, "bind": {}, **step} | _step(tx, frozen["steps"][step["id"]], actions.get(step["id"]))
        for step in frozen["plan"]["steps"]
    ]


def _step(tx: Transaction, frozen: View, action: ActionRecord | None) -> View:
    undo = action and latest_undo(tx, action)
    return {
        "grade": frozen["grade"],
        "reads": frozen.get("reads", False),
        **{name: frozen.get(name) for name in ("undo", "before", "after")},
        **({"watch": frozen["watch"]} if "watch" in frozen else {}),
        "action": action and action.id,
        "state": action and ("undone" if action.undone else action.state),
        "undo_action": undo and undo.id,
    }


def _next_for_task(tx: Transaction, task: TaskRecord, halt: Halt | None) -> list[str]:
    if halt:
        return [resume_command(halt.scope)]
    if task.review:
        return [f"pointsman approve {task.id}", f"pointsman reject {task.id}"]
    if task.phase == "closed":
        return []
    if task.phase == "stopped" and (unknown := unknown_outcomes(tx, task)):
        return [f"pointsman show {action.id}" for action in unknown]
    closing = [f"pointsman task close {task.id}"] if task.can_be_closed else []
    return _ways_on(tx, task) + closing


def _ways_on(tx: Transaction, task: TaskRecord) -> list[str]:
    with_plan, with_files = (
        f"pointsman plan run FILE --task {task.id}",
        f"pointsman task submit {task.id} FILE",
    )
    if task.phase == "stopped" and (task.stopped_by != "unknown" or task.track != "mainline"):
        return [f"pointsman task takeover {task.id}"]
    if task.phase != "open":
        return [with_plan if task.track == "siding" else f"pointsman plan run --task {task.id}"]
    stop = next_stop(task, tx.governance.policy)
    if task.staged and (stop is None or stop.name != APPROVAL):
        return [with_files]
    return [with_plan, with_files] if task.staged and not (task.plan or task.round) else [with_plan]
