"""Freezing a plan: each step with its tool, its undo, its checks and its grade."""

from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import UNSET

from pointsman.core.actions import Call, call_variables
from pointsman.core.admission import resource_of
from pointsman.core.errors import Mistake, NotFound, Path, Refused
from pointsman.core.expressions import ExpressionError, Variables, expression, sources_in
from pointsman.core.lookalikes import lookalike
from pointsman.core.plans import Expectation, FrozenStep, Plan, Step
from pointsman.core.policy import Decision, Policy, strictest
from pointsman.core.sealed import scrub
from pointsman.core.spec import STRICTNESS, Contract, Ruling
from pointsman.core.spending import exact_sum, plan_spends
from pointsman.core.text import millis
from pointsman.core.tools import ToolName
from pointsman.engine.catalog import Listed, changed_words
from pointsman.engine.context import Context
from pointsman.engine.plans.terms import Termed
from pointsman.engine.reading import read_watch


class PlanRequest(NamedTuple):
    document: Any
    agent: str
    person: str = ""
    task: str = ""
    key: str | None = None
    permitted: tuple[str, ...] = ("*",)  # globs of the tools that this agent may use


class Freezer:
    def __init__(self, ctx: Context, request: PlanRequest, plan: Plan) -> None:
        self.ctx, self.request, self.plan = ctx, request, plan
        self.policy: Policy = ctx.store.governance.policy
        self.steps: dict[str, FrozenStep] = {}
        self.undo_tools: dict[str, ToolName] = {}
        self.reads: list[ToolName] = []
        self.termed: Termed = []
        self.grades: set[Ruling] = set()  # of every rule that matches a step or an undo
        self.secrets: set[str] = set()
        self.deadline_ms = millis(self.policy.spec.review_deadline)

    async def freeze(self) -> None:
        for section in ("expect", "expect_undone"):
            for number, expectation in enumerate(getattr(self.plan, section)):
                self._check_expectation((section, number), expectation)
        for number, step in enumerate(self.plan.steps):
            self.steps[step.id] = await self._freeze_step(("steps", number), step)

    def _tool(self, path: Path, spelled: str, near: ToolName | None = None) -> Listed:
        try:
            listed = self.ctx.catalog.find(spelled, near, ("*",) if near else self.request.permitted)
        except NotFound as error:
            raise Mistake(path, str(error)) from None
        if listed.changed(self.ctx.store.governance):
            raise Refused(changed_words(listed.name), "tool_changed")
        self.secrets.update(self.policy.contract(listed.name).secrets)
        return listed

    def _variables(self, tool: ToolName, args: dict[str, Any]) -> Variables:
        call = Call(agent=self.request.agent, person=self.request.person, tool=tool, task=self.request.task)
        return call_variables(call, "", "", {"args": args, "context": self.plan.context})

    def _decide(self, tool: ToolName, variables: Variables, unknown: set[tuple[str, str]]) -> Decision:
        later = {("action", "")} | (set() if self.request.task else {("task", "")})
        decision = self.policy.decide(tool, variables, unknown | later)
        self.grades.update(decision.grades)
        self.deadline_ms = min(self.deadline_ms, decision.deadline_ms)
        return decision

    def _read_tool(self, path: Path, spelled: str, near: ToolName | None = None) -> Listed:
        listed = self._tool(path, spelled, near)
        if self.policy.contract(listed.name).effect != "read":
            raise Mistake(path, f"an audit only reads. Declare {spelled} `effect: read`, if it is one.")
        return listed

    def _check_expectation(self, path: Path, expectation: Expectation) -> None:
        listed = self._read_tool((*path, "tool"), expectation.tool)
        if problem := listed.schema.problem(expectation.args, expectation.bind):
            raise Mistake((*path, "args"), problem)
        unknown = {("args", name) for name in expectation.bind}
        decision = self._decide(listed.name, self._variables(listed.name, expectation.args), unknown)
        if decision.ruling != "allow":
            raise Mistake((*path, "tool"), "the policy holds or denies this read, so no audit can make it.")
        self.reads.append(listed.name)

    async def _freeze_step(self, path: Path, step: Step) -> FrozenStep:
        listed = self._tool((*path, "tool"), step.tool)
        contract = self.policy.contract(listed.name)
        for name in {*step.args, *step.bind} & set(contract.filled):
            raise Mistake((*path, "args"), f"the gateway fills in `{name}`. Leave it out.")
        if not contract.keep_values:
            raise Mistake((*path, "tool"), f"{step.tool} keeps no values, and a plan would keep them.")
        if contract.effect == "read" and self.plan.drive == "agent":
            raise Mistake((*path, "tool"), f"{step.tool} is a read, which an agent makes without a step.")
        if problem := listed.schema.problem(step.args, (*step.bind, *contract.filled)):
            raise Mistake((*path, "args"), problem)
        if found := lookalike(self.policy, listed.name, step.args | step.bind, listed.schema.declared):
            raise Mistake((*path, "args"), f"the tool might take `{found[0]}` for `{found[1]}`. Use that.")
        if terms := contract.plan:
            self.termed.append((step, terms))
            for check in filter(None, (terms.before, terms.after)):
                self.reads.append(self._read_tool((*path, "tool"), check.tool, listed.name).name)
        variables = self._variables(listed.name, step.args)
        unknown = {("args", name) for name in step.bind}
        watch: Any = UNSET
        spends = None
        try:
            if contract.watch and _reads([contract.watch.args, contract.watch.value], unknown):
                unknown.add(("watch", ""))
            elif contract.watch:
                watch = await read_watch(self.ctx, listed.name, contract, variables)
                variables = variables.plus(watch=watch)
            decision = self._decide(listed.name, variables, unknown)
            if not _reads(contract.resource, unknown) and (
                outside := self.plan.outside(resource_of(contract, variables))
            ):
                decision = decision._replace(ruling="deny", reason=outside)
            if self.plan.budget and not _reads(self.plan.budget.sum, unknown):
                spends = str(plan_spends(self.plan.budget, variables))
            decision = self._with_undo(path, step, listed.name, contract, variables, unknown, decision)
        except ExpressionError as error:
            decision = Decision("deny", f"{error}.", 0)
        return FrozenStep(
            tool=listed.name,
            definition=listed.digest,
            grade=decision.ruling,
            reason=scrub(decision.reason, step.args, contract.secrets),
            reads=contract.effect == "read",
            undo=contract.undo,
            before=terms.before if terms else None,
            after=terms.after if terms else None,
            watch=watch,
            spends=spends,
        )

    def _with_undo(
        self,
        path: Path,
        step: Step,
        tool: ToolName,
        contract: Contract,
        variables: Variables,
        unknown: set[tuple[str, str]],
        decision: Decision,
    ) -> Decision:
        if contract.undo is None:
            return decision
        undo_tool = self.undo_tools[step.id] = self._tool((*path, "tool"), contract.undo.tool, tool).name
        later = unknown | {("result", ""), ("action", "")}
        known = {
            n: variables.value(each) for n, each in contract.undo.args.items() if not _reads(each, later)
        }
        bound = {("args", name) for name in contract.undo.args if name not in known} | {("watch", "")}
        undo = self._decide(undo_tool, self._variables(undo_tool, known), bound)
        if strictest((decision.ruling, undo.ruling)) == decision.ruling:
            return decision
        return undo._replace(reason=f"Its undo, {undo_tool.name}: {undo.reason}")

    def tools(self) -> list[ToolName]:
        return [*(step.tool for step in self.steps.values()), *self.undo_tools.values(), *self.reads]

    def verdict(self) -> tuple[Ruling, str]:
        step_id, step = max(self.steps.items(), key=lambda each: STRICTNESS[each[1].grade])
        budget = self.plan.budget
        spends = exact_sum(Decimal(each.spends or 0) for each in self.steps.values())
        if budget and spends > Decimal(str(budget.limit)):
            return "deny", f"Its steps spend {spends}, over the plan's budget of {budget.limit}."
        return step.grade, f"Step {step_id}: {step.reason}"


def _reads(template: Any, unknown: set[tuple[str, str]]) -> bool:
    return any(expression(source).reads_any(unknown) for source in sources_in(template))
