"""Submitting a plan: recognise a repeat, or freeze it and put it to its task's review."""

import msgspec
from msgspec.structs import replace

from pointsman.core.actions import Call, Place
from pointsman.core.admission import wrong_caller
from pointsman.core.authority import halt_words
from pointsman.core.errors import Mistake, Refused
from pointsman.core.limits import LIMITS
from pointsman.core.plans import FrozenPlan, Plan, check_plan
from pointsman.core.policy import strictest
from pointsman.core.sealed import seal
from pointsman.core.shapes import convert
from pointsman.core.tasks import APPROVAL, WORKING, PlanSeal, Submission, TaskRecord, stops
from pointsman.core.tools import ToolName
from pointsman.engine.context import Context
from pointsman.engine.intake import NOT_APPLIED
from pointsman.engine.plans.audit import block
from pointsman.engine.plans.freeze import Freezer, PlanRequest
from pointsman.engine.plans.steps import frozen_plan
from pointsman.engine.plans.terms import unmet_term
from pointsman.engine.requests import check_caller, snapshot
from pointsman.engine.tasks.evidence import cited_evidence, lost_evidence, marked
from pointsman.engine.tasks.stages import (
    admit_again,
    approve_again,
    check_agent,
    check_open,
    put_to_stop,
    turn_back,
)
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction

__all__ = ["PlanRequest", "submit_plan"]

_REPEAT_WINDOW_MS = 5 * 60_000


async def submit_plan(ctx: Context, request: PlanRequest) -> tuple[TaskRecord, bool]:
    """Returns the task, and whether this plan had been submitted before. Raises Mistake for a bad plan."""
    check_caller(request.agent, request.person, request.key, request.task)
    governance = await ctx.store.read(lambda tx: tx.governance)
    request = request._replace(person=request.person or governance.person_of(request.agent))
    caller = Call(agent=request.agent, person=request.person, tool=ToolName("", ""))
    if problem := wrong_caller(caller, governance):
        raise Refused(problem, "denied")
    plan = convert(snapshot(request.document, "plan"), Plan)
    check_plan(plan)
    if known := await ctx.store.read(lambda tx: _known(tx, request, plan, ctx.places.here, writes=False)):
        return known, True
    # Before freezing, which would otherwise fault the plan for what the file already says.
    if ctx.file_policy and ctx.file_policy not in ctx.store.governance.policies:
        raise Refused(NOT_APPLIED, "policy_not_applied")
    freezer = Freezer(ctx, request, plan)
    await freezer.freeze()
    hypothesis, unmet = await _grounds(ctx, freezer)

    def submit(tx: Transaction) -> tuple[TaskRecord, bool]:
        if known := _known(tx, request, plan, ctx.places.here, writes=True):
            return known, True
        return _submit(tx, freezer, hypothesis, unmet), False

    return await ctx.store.write(submit)


async def _grounds(ctx: Context, freezer: Freezer) -> tuple[int | None, str | None]:
    """The ledger index of the plan's hypothesis, and the first thing that its contracts miss."""
    plan, task_id = freezer.plan, freezer.request.task

    def load(tx: Transaction) -> tuple[int | None, list[e.Attached]]:
        hypothesis = marked(tx, task_id, plan.hypothesis, e.Hypothesised)
        if plan.hypothesis is not None and hypothesis is None:
            raise Mistake(("hypothesis",), "this is not the marker of a hypothesis of the plan's task.")
        return hypothesis, cited_evidence(tx, hypothesis)

    hypothesis, cited = await ctx.store.read(load) if plan.hypothesis is not None else (None, [])
    return hypothesis, unmet_term(plan, freezer.termed, cited) or await lost_evidence(ctx, cited)


def _keys(tx: Transaction, request: PlanRequest, plan: Plan) -> tuple[str, ...]:
    same_plan = tx.keyed("plan", request.agent, msgspec.to_builtins(plan))
    return (
        (same_plan,) if request.key is None else (tx.keyed("plan key", request.agent, request.key), same_plan)
    )


def _known(
    tx: Transaction, request: PlanRequest, plan: Plan, here: Place | None, writes: bool
) -> TaskRecord | None:
    """The task that this very request is already."""
    task: TaskRecord | None
    if request.task:
        check_agent(task := tx.task(request.task), request.agent)
    else:
        task = next(iter(tx.find(_keys(tx, request, plan)[0], 1)), None)
    if task is None or task.plan is None:
        return None
    by_key = request.key is not None and not request.task
    if task.erased:  # its plan cannot be compared, but a key must still never run twice
        return task if by_key else None
    elsewhere = task.plan.place and here and not task.plan.place.same_as(here)
    if elsewhere or msgspec.to_builtins(frozen_plan(tx, task).plan) != msgspec.to_builtins(plan):
        if by_key:
            message = f"This key was used for {task.id}, which has another plan. Use a new key."
            raise Refused(message, "key_conflict")
        return None
    if task.track == "siding" and task.phase in WORKING and not task.review:
        return approve_again(tx, task, "It is submitted again.") if writes else None
    if task.state == "turned_back":
        return task if by_key else None
    lapsed = task.phase == "closed" and tx.now - task.moved > _REPEAT_WINDOW_MS
    return None if lapsed and not by_key and not request.task else task


def _submit(tx: Transaction, freezer: Freezer, hypothesis: int | None, unmet: str | None) -> TaskRecord:
    request, plan, governance = freezer.request, freezer.plan, tx.governance
    if tx.held_count(request.agent) >= LIMITS.held_per_agent:
        raise Refused(
            f"This agent has the limit of {LIMITS.held_per_agent} held actions and plans.", "too_many"
        )
    grade, reason = freezer.verdict()
    frozen = seal(
        msgspec.json.decode(msgspec.json.encode(FrozenPlan(plan=plan, steps=freezer.steps))),
        tx.random,
        sorted(freezer.secrets),
    )
    plan_seal = PlanSeal(
        digest=frozen.digest(),
        drive=plan.drive,
        grade=grade,
        steps={step_id: step.tool for step_id, step in freezer.steps.items()},
        undo_steps=freezer.undo_tools,
        reads=tuple(freezer.reads),
        hypothesis=hypothesis,
        also=tuple(sorted(freezer.grades - {"allow", "deny"})),
        place=next(filter(None, (freezer.ctx.places.of(tool.upstream) for tool in freezer.tools())), None),
    )
    task = _task_for(tx, request, plan)
    if halt := governance.halt_over(replace(task, agent=request.agent, plan=plan_seal).scopes(governance)):
        raise Refused(halt_words(halt), "halted")
    if grade == "deny":
        return turn_back(tx, task, f"The plan is denied. {reason}")
    risen = replace(task, grade=strictest((task.grade, grade)))
    stage = _stage_for_plan(tx, risen)
    if stage != APPROVAL and risen.grade == task.grade:
        raise Refused(f"{task.id} must pass {stage} before it takes a plan. See `pointsman show {task.id}`.")
    if stage != APPROVAL:
        why = f"Its plan is {grade}, so it must pass {stage} first; then submit the plan again. {reason}"
        return admit_again(tx, task, risen.grade, why)
    if unmet:
        block(tx, task, "terms", unmet)
        return tx.task(task.id)
    submission = Submission(
        stage=stage, grade=risen.grade, agent=request.agent, person=request.person, plan=plan_seal
    )
    return put_to_stop(tx, task, submission, {"plan": frozen}, reason, freezer.deadline_ms)


def _task_for(tx: Transaction, request: PlanRequest, plan: Plan) -> TaskRecord:
    keys = _keys(tx, request, plan)
    # A plan that was turned back comes back as a revision of its task, which only people can pass.
    sided = [task for task in tx.find(keys[0], 1) if task.track == "siding" and task.phase != "closed"]
    if earlier := tx.task(request.task) if request.task else next(iter(sided), None):
        check_open(tx, earlier)
        return earlier
    opened = e.TaskOpened(
        subject=tx.new_id("t"),
        title=plan.title,
        owner=request.person,
        agent=request.agent,
        person=request.person,
        grade="allow",
        staged=False,
        keys=keys,
    )
    tx.append(opened)
    return tx.task(opened.subject)


def _stage_for_plan(tx: Transaction, task: TaskRecord) -> str:
    """A plan is reviewed at the stop named approval, or else after the first one."""
    names = [stage.name for stage in stops(task, tx.governance.policy)]
    before = names[: names.index(APPROVAL)] if APPROVAL in names else names[:1]
    return next((name for name in before if name not in task.passed), APPROVAL)
