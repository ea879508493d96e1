"""The audit's fresh reads: what to read, and whether it holds for as long as it must."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from pointsman.core.expressions import ExpressionError, Variables, expression
from pointsman.core.plans import Expectation, FrozenPlan
from pointsman.core.spec import Check
from pointsman.core.tasks import TaskRecord
from pointsman.core.text import millis, shorten
from pointsman.core.tools import ToolName
from pointsman.engine.context import Context
from pointsman.engine.plans.steps import bound_args, step_action, step_results
from pointsman.engine.reading import read
from pointsman.engine.results import stored_reply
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


def _of_contract(label: str, check: Check, variables: Variables, tool: ToolName) -> Probe:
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
