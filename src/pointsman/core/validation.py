"""Mistakes in a policy that its shape does not rule out."""

from typing import Any

from pointsman.core.errors import BadInput, Mistake, Path
from pointsman.core.expressions import CALL_VARIABLES, expression
from pointsman.core.spec import Contract, PolicySpec, Stage
from pointsman.core.tasks import APPROVAL, as_stages
from pointsman.core.text import millis

# A key must be the same for a retry, which is another action and may see another world.
_REQUEST = ("args", "context", "tool", "agent", "task")
_STEP = ("args", "context")
_WITH_RESULT = (*CALL_VARIABLES, "result")


def check_expressions(path: Path, template: Any, variables: tuple[str, ...], condition: bool = False) -> None:
    """`template` is an expression, or a list or mapping of them."""
    if isinstance(template, dict | list):
        for part, item in template.items() if isinstance(template, dict) else enumerate(template):
            check_expressions((*path, part), item, variables)
    elif template is not None:
        try:
            expression(template).check(variables, condition=condition)
        except BadInput as error:
            raise Mistake(path, str(error)) from None


def check_policy(spec: PolicySpec) -> None:
    if millis(spec.review_deadline) == 0:
        raise Mistake(("review_deadline",), "with no time at all, nothing could run.")
    for name, contract in spec.tools.items():
        _check_expressions_of(("tools", name), contract)
        _check_contract(("tools", name), contract)
    for number, rule in enumerate(spec.rules):
        check_expressions(("rules", number, "when"), rule.when, CALL_VARIABLES, condition=True)
        if rule.then is None and rule.halt_after is None:
            raise Mistake(("rules", number), "a rule needs `then`: allow, gentle, medium, steep or deny.")
        if rule.halt_after and rule.halt_after.denials is None and rule.halt_after.unknown is None:
            raise Mistake(("rules", number, "halt_after"), "give a number of `denials` or of `unknown`.")
    for number, budget in enumerate(spec.budgets):
        check_expressions(("budgets", number, "per"), budget.per, CALL_VARIABLES)
        check_expressions(("budgets", number, "sum"), budget.sum, CALL_VARIABLES)
        if budget.name in [other.name for other in spec.budgets[:number]]:
            raise Mistake(("budgets", number, "name"), f"`{budget.name}` is used twice. Rename one.")
    for grade, stages in spec.stages.items():
        _check_stages(("stages", grade), as_stages(stages))


def _check_stages(path: Path, stages: list[Stage]) -> None:
    if not stages or len({stage.name for stage in stages}) != len(stages):
        raise Mistake(path, "list at least one stop, and each only once.")
    if stages[0].check_claims:
        raise Mistake((*path, 0), "the first stop admits a task, and takes no claims. Put a stop before it.")
    for number, stage in enumerate(stages):
        if stage.check_claims and stage.name == APPROVAL:
            raise Mistake((*path, number), "this stop takes the plan. Check claims at a stop before it.")
        check_expressions((*path, number, "pass_when"), stage.pass_when, ("task", "agent", "files"), True)


def _check_expressions_of(path: Path, contract: Contract) -> None:
    check_expressions((*path, "resource"), contract.resource, _REQUEST)
    check_expressions((*path, "once_per"), contract.once_per, _REQUEST)
    check_expressions((*path, "failed_when"), contract.failed_when, (*_WITH_RESULT, "error"), True)
    check_expressions((*path, "pending_when"), contract.pending_when, _WITH_RESULT, True)
    if lookup := contract.lookup:
        check_expressions((*path, "lookup", "args"), lookup.args, _WITH_RESULT)
        check_expressions((*path, "lookup", "found"), lookup.found, _WITH_RESULT, True)
        check_expressions((*path, "lookup", "value"), lookup.value, _WITH_RESULT)
    if watch := contract.watch:
        check_expressions((*path, "watch", "args"), watch.args, _REQUEST)
        check_expressions((*path, "watch", "value"), watch.value, (*_REQUEST, "result"))
    if contract.undo:
        check_expressions((*path, "undo", "args"), contract.undo.args, _WITH_RESULT)
    if terms := contract.plan:
        check_expressions((*path, "plan", "one_variable"), terms.one_variable, _STEP)
        for name, check, seen in (
            ("before", terms.before, _STEP),
            ("after", terms.after, (*_STEP, "result")),
        ):
            if check:
                check_expressions((*path, "plan", name, "args"), check.args, seen)
                check_expressions((*path, "plan", name, "that"), check.that, (*_STEP, "result"), True)


def _check_contract(path: Path, contract: Contract) -> None:
    problems = [
        ("exclusive", contract.exclusive and contract.resource is None, "it needs a `resource`."),
        ("pending_when", contract.pending_when is not None and not contract.lookup, "it needs a `lookup`."),
        ("timeout", millis(contract.timeout) == 0, "with no time at all, every call would be in doubt."),
        ("keep_values", not contract.keep_values and contract.undo, "`undo` needs the values. Drop one."),
        ("plan", contract.plan and contract.effect == "read", "a read needs no plan. Drop one."),
        ("disclose", set(contract.disclose) & set(contract.secrets), "a secret cannot be disclosed."),
    ]
    for key, wrong, problem in problems:
        if wrong:
            raise Mistake((*path, key), problem)
