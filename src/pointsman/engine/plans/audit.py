"""The audit. It reads the world afresh, ignores what the executor claims, and alone gives the verdict."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pointsman.engine.context import Context
from pointsman.engine.plans.steps import (
    bound_args,
    frozen_plan,
    masked,
    standing_write,
    step_action,
    step_actions,
    step_results,
    task_actions,
)
from pointsman.engine.reading import read
from pointsman.engine.records import same_json, stored_reply
from pointsman.engine.tasks import cited_evidence, lost_evidence
from pointsman.ledger import entries as e
from pointsman.rules.expressions import ExpressionError, Variables, expression
from pointsman.rules.plans import Expectation, FrozenPlan
from pointsman.rules.sealed import seal
from pointsman.rules.spec import Condition
from pointsman.rules.tasks import AUDITOR, Failure, TaskRecord, next_stop
from pointsman.rules.text import millis, shorten
from pointsman.rules.tools import ToolName
from pointsman.store.transaction import Transaction

_SHORTEST_PAUSE_S = 0.01


class Reading(NamedTuple):
    holds: bool
    seen: Any = None  # the fields of the result that the expectation reads
    error: str = ""


class Probe(NamedTuple):
    label: str
    expectation: Expectation
    args: dict[str, Any] | None  # None while a step that it binds has no result
    variables: Variables
    near: ToolName | None = None  # the tool whose contract asks for it

    def failure(self, reading: Reading) -> str:
        cause = f"failed: {shorten(reading.error, 300)}" if reading.error else "does not hold"
        return f"{self.label} {cause}."


def expectation_probes(
    tx: Transaction, task: TaskRecord, plan: FrozenPlan, expectations: list[Expectation]
) -> list[Probe]:
    probes = []
    for number, expectation in enumerate(expectations, 1):
        try:
            args = bound_args(tx, task, plan, expectation)
        except ExpressionError:
            args = None
        steps = step_results(tx, task, plan, expectation.that)
        variables = Variables({"steps": steps, "context": plan.plan.context})
        probes.append(Probe(f"Expectation {number}", expectation, args, variables))
    return probes


def probes_before(plan: FrozenPlan) -> list[Probe]:
    probes = []
    for step in plan.plan.steps:
        if check := (frozen := plan.steps[step.id]).before:
            variables = Variables({"args": step.args, "context": plan.plan.context})
            probes.append(_of_contract(f"The check before step {step.id}", check, variables, frozen.tool))
    return probes


def probes_after(tx: Transaction, task: TaskRecord, plan: FrozenPlan) -> list[Probe]:
    probes = []
    for step in plan.plan.steps:
        if check := (frozen := plan.steps[step.id]).after:
            seen: dict[str, Any] = {"context": plan.plan.context}
            if (action := step_action(tx, task, step.id)) and (reply := stored_reply(tx, action)):
                seen |= {"args": tx.values(action.values_at)["args"].value, "result": reply.value}
            label = f"The check after step {step.id}"
            probes.append(_of_contract(label, check, Variables(seen), frozen.tool))
    return probes


def _of_contract(label: str, check: Condition, variables: Variables, tool: ToolName) -> Probe:
    try:
        args = variables.value(check.args)
    except ExpressionError:
        args = None
    return Probe(label, Expectation(tool=check.tool, that=check.that), args, variables, tool)


async def read_once(ctx: Context, probe: Probe) -> Reading:
    expectation = probe.expectation
    if probe.args is None:
        return Reading(False, error="its arguments are not known")
    try:
        result = await read(ctx, expectation.tool, probe.args, probe.near)
    except ExpressionError as error:
        return Reading(False, error=str(error))
    fields = {field for variable, field in expression(expectation.that).references if variable == "result"}
    whole = "" in fields or not isinstance(result, dict)
    seen = {"result": result} if whole else {field: result.get(field) for field in sorted(fields)}
    try:
        return Reading(probe.variables.plus(result=result).holds(expectation.that), seen)
    except ExpressionError:
        return Reading(False, seen, "it could not be evaluated on the result")


async def watch(ctx: Context, probe: Probe, good: Callable[[Reading], bool] | None = None) -> Reading:
    """Holds once readings have been good `for` long enough, having become so `within` the time allowed.

    `good` replaces the expectation's own condition, and need only be met once.
    """
    expectation = probe.expectation
    lasting_s = 0 if good else millis(expectation.lasting) / 1000
    give_up, since = ctx.clock() + millis(expectation.within) / 1000, None
    while True:
        began, reading = ctx.clock(), await read_once(ctx, probe)
        reading = reading._replace(holds=good(reading)) if good else reading
        if reading.holds:
            since = began if since is None else since
            if began - since >= lasting_s:
                return reading
        elif since is not None or began >= give_up:
            return reading
        left_s = (give_up if since is None else since + lasting_s) - ctx.clock()
        await asyncio.sleep(max(min(millis(expectation.every) / 1000, left_s), _SHORTEST_PAUSE_S))


def _append(tx: Transaction, task: TaskRecord, readings: Sequence[Reading], **fields: Any) -> None:
    seen = [reading._asdict() for reading in readings]
    values = {"readings": seal(masked(tx, task, seen), tx.random)} if seen else None
    if fields["moment"] not in ("before", "before_undo"):  # those are only notes, to compare with later
        fields["checks"] = tuple(reading.holds for reading in readings)
    digest = values["readings"].digest() if values else ""
    tx.append(e.Audited(subject=task.id, auditor=AUDITOR, readings=digest, **fields), values)


def block(
    tx: Transaction, task: TaskRecord, failure: Failure, reason: str, readings: Sequence[Reading] = ()
) -> None:
    _append(
        tx, task, readings, moment="stop", phase="stopped", verdict="blocked", failure=failure, reason=reason
    )


async def _commit(ctx: Context, task: TaskRecord, work: Callable[[Transaction, TaskRecord], None]) -> None:
    """Other processes may be auditing too: the first to finish counts."""

    def run(tx: Transaction) -> None:
        current = tx.task(task.id)
        if (current.phase_at, current.round) == (task.phase_at, task.round):
            work(tx, current)

    await ctx.store.write(run)


def _first_failure(probes: Sequence[Probe], readings: Sequence[Reading]) -> str:
    return next(
        (probe.failure(seen) for probe, seen in zip(probes, readings, strict=True) if not seen.holds), ""
    )


def earlier_readings(tx: Transaction, task: TaskRecord, moment: str) -> list[Reading] | None:
    for index, entry in tx.history(task):
        if isinstance(entry, e.Audited) and entry.moment == moment:
            return [Reading(**each) for each in tx.values(index)["readings"].value] if entry.readings else []
        if moment == "before_undo" and isinstance(entry, e.Audited) and entry.moment == "after_undo":
            return None
    return None


async def _read_expected(ctx: Context, task: TaskRecord, plan: FrozenPlan) -> list[Reading]:
    probes = await ctx.store.read(lambda tx: expectation_probes(tx, task, plan, plan.plan.expect))
    return await asyncio.gather(*(read_once(ctx, probe) for probe in probes))


async def audit_start(ctx: Context, task: TaskRecord, plan: FrozenPlan) -> None:
    """Make the contracts' checks, and note what the expectations read, to check a rollback against."""
    probes = probes_before(plan)
    conditions = [await read_once(ctx, probe) for probe in probes]
    readings = await _read_expected(ctx, task, plan)

    def note(tx: Transaction, current: TaskRecord) -> None:
        if current.begun:
            return
        if failure := _first_failure(probes, conditions):
            block(tx, current, "terms", f"{failure} Nothing was run.", conditions)
            return
        # An agent that drives may have begun, and then these are no longer readings from before.
        _append(tx, current, [] if step_actions(tx, current) else readings, moment="before", phase="running")

    await _commit(ctx, task, note)


async def note_failure(ctx: Context, task: TaskRecord, plan: FrozenPlan) -> None:
    """Note what the expectations read before anything is undone."""
    readings = await _read_expected(ctx, task, plan)

    def note(tx: Transaction, current: TaskRecord) -> None:
        if earlier_readings(tx, current, "before_undo") is None:
            _append(tx, current, readings, moment="before_undo", phase="undoing")

    await _commit(ctx, task, note)


async def audit_outcome(ctx: Context, task: TaskRecord) -> None:
    def load(tx: Transaction) -> tuple[list[Probe], list[Probe], list[e.Attached]]:
        if task.plan is None or task.approved_at is None:
            return [], [], []
        plan = frozen_plan(tx, task)
        expected = expectation_probes(tx, task, plan, plan.plan.expect)
        return expected, probes_after(tx, task, plan), cited_evidence(tx, task.plan.hypothesis)

    expected, demanded, cited = await ctx.store.read(load)
    readings = await asyncio.gather(*(watch(ctx, probe) for probe in expected))
    conditions = [await read_once(ctx, probe) for probe in demanded]
    lost = await lost_evidence(ctx, cited)

    def judge(tx: Transaction, current: TaskRecord) -> None:
        fields: dict[str, Any] = {"phase": "closed", "verdict": "resolved"}
        reason = "Every expectation holds." if readings else "Nothing was checked: it has no expectation."
        reason = "Its contracts' checks hold." if conditions and not readings else reason
        if failure := _first_failure(demanded, conditions):
            fields, reason = {"phase": "undoing", "failure": "violation"}, f"Policy violation. {failure}"
        elif failure := _first_failure(expected, readings):
            fields, reason = {"phase": "undoing", "failure": "expectation"}, failure
        elif undone := _undone_step(tx, current):
            fields, reason = {"phase": "undoing", "failure": "refused"}, f"A person has undone step {undone}."
        elif lost:
            return block(tx, current, "terms", lost)
        elif stop := next_stop(current, tx.governance.policy):
            fields, reason = {"phase": "open"}, f"{reason} Its next stop is {stop.name}."
        elif not current.reviewed and not any(a.state == "succeeded" for a in task_actions(tx, current)):
            return block(tx, current, "empty", "It has no action and no review that people approved.")
        return _append(tx, current, [*readings, *conditions], moment="after", reason=reason, **fields)

    await _commit(ctx, task, judge)


def _undone_step(tx: Transaction, task: TaskRecord) -> str:
    steps = step_actions(tx, task) if task.approved_at is not None else {}
    return next((step_id for step_id, action in steps.items() if action.undone), "")


def _restored(before: Reading | None, at_failure: Reading | None) -> Callable[[Reading], bool]:
    """With no `expect_undone`: the world reads as before, or at least no longer shows the plan's work."""

    def good(now: Reading) -> bool:
        if before is None or before.seen is None:  # nothing to compare with
            return not now.holds
        if now.seen is None:
            return False
        if same_json(now.seen, before.seen):
            return True
        unmoved = at_failure is not None and same_json(now.seen, at_failure.seen)
        return now.holds == before.holds and not unmoved

    return good


def _rollback_watches(
    tx: Transaction, task: TaskRecord, plan: FrozenPlan
) -> list[tuple[Probe, Callable[[Reading], bool] | None]]:
    if plan.plan.expect_undone:
        return [(probe, None) for probe in expectation_probes(tx, task, plan, plan.plan.expect_undone)]
    before, at_failure = (
        dict(enumerate(earlier_readings(tx, task, m) or [])) for m in ("before", "before_undo")
    )
    return [
        (probe, _restored(before.get(number), at_failure.get(number)))
        for number, probe in enumerate(expectation_probes(tx, task, plan, plan.plan.expect))
        if probe.args is not None
    ]


def _why_undone(tx: Transaction, task: TaskRecord) -> str:
    turns = (entry for _, entry in tx.history(task) if isinstance(entry, e.Audited | e.Progressed))
    return next((entry.reason for entry in turns if entry.phase == "undoing" and entry.failure), "")


async def audit_rollback(ctx: Context, task: TaskRecord, plan: FrozenPlan) -> None:
    watches = await ctx.store.read(lambda tx: _rollback_watches(tx, task, plan))
    readings = await asyncio.gather(*(watch(ctx, probe, good) for probe, good in watches))
    retries = {str(kind): most for kind, most in plan.plan.retries.items()}

    def judge(tx: Transaction, current: TaskRecord) -> None:
        for step_id, action in step_actions(tx, current).items():  # late evidence may overturn a failure
            mended_by_hand = readings and not plan.steps[step_id].undo and not action.contradicted
            if standing_write(action, current, step_id) and not mended_by_hand:
                why = f"Step {step_id} happened after all. Undo {action.id}, then take the task over."
                return block(tx, current, "undo", why, readings)
        if failing := [number for number, reading in enumerate(readings, 1) if not reading.holds]:
            why = f"Its steps were undone, but check {failing[0]} shows a lasting effect."
            return block(tx, current, "undo", why, readings)
        fields: dict[str, Any] = {"phase": "closed", "verdict": "rolled_back"}
        if current.retried.count(current.failure) < retries.get(current.failure, 0):
            fields = {"phase": "running"}
        unchecked = "" if readings else " Nothing was checked."
        reason = f"{_why_undone(tx, current)} What it had done is undone.{unchecked}"
        return _append(tx, current, readings, moment="after_undo", reason=reason, **fields)

    await _commit(ctx, task, judge)
