"""How calls would fare under a file's policy: its own tests, one call, and the recorded ones."""

from collections.abc import Iterator

from pointsman.cli.output import View, compact, table
from pointsman.config.load import Config
from pointsman.config.settings import PolicyTest
from pointsman.engine.catalog import Listed
from pointsman.rules.actions import Call, call_variables
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.policy import Decision, Policy
from pointsman.rules.sealed import scrub
from pointsman.rules.spec import Rule
from pointsman.rules.text import shorten
from pointsman.rules.tools import ToolName
from pointsman.service.lint import tool_named

_MOST_SHOWN = 20


def _variables(tool: ToolName, test: PolicyTest) -> Variables:
    values = {"args": test.args, "context": test.context}
    if test.watch is not None:
        values["watch"] = test.watch
    return call_variables(Call(agent=test.agent, tool=tool), "", "", values)


def _decide(policy: Policy, tool: ToolName, test: PolicyTest) -> Decision:
    contract, variables = policy.contract(tool), _variables(tool, test)
    decision = policy.decide(tool, variables)
    try:
        variables.value([contract.resource, contract.once_per])
    except ExpressionError as error:
        decision = Decision("deny", f"The contract of {tool.name}: {error}.", 0)
    return decision._replace(reason=scrub(decision.reason, test.args, contract.secrets))


def run_tests(config: Config, policy: Policy, tools: list[ToolName]) -> list[View]:
    results = []
    for number, test in enumerate(config.spec.tests):
        decision = _decide(policy, tool_named(test.tool, tools, policy.names), test)
        got = decision.observed or decision.ruling
        name = f"line {config.file.line(('tests', number))}: {test.name or test.tool}"
        outcome = {"expect": test.expect, "got": got, "passed": got == test.expect}
        results.append({"name": name, **outcome, "reason": decision.reason})
    return results


def failed_test_lines(results: list[View]) -> list[str]:
    form = "FAILED {name}: expected {expect}, got {got}. {reason}"
    return [form.format(**each) for each in results if not each["passed"]]


def explain(policy: Policy, tool: ToolName, listed: Listed | None, test: PolicyTest) -> View:
    contract, rules, _ = policy.about(tool)
    decision = _decide(policy, tool, test)
    if listed and (problem := listed.schema.problem(test.args, contract.filled)):
        decision = Decision("deny", problem, 0)
    return {
        "tool": tool.name,
        "decision": decision.ruling,
        "reason": decision.reason,
        "observed": decision.observed,
        "roles": [] if decision.ruling in ("allow", "deny") else policy.roles(*decision.grades),
        "rules": [_tried(number, rule, _variables(tool, test)) for number, rule in rules],
    }


def _tried(number: int, rule: Rule, variables: Variables) -> View:
    try:
        outcome = "matches" if variables.holds(rule.when, strict=True) else "no"
    except ExpressionError:
        outcome = "error"
    when = "" if rule.when is True else str(rule.when)
    return {"rule": f"rule {number}", "outcome": outcome, "then": rule.then or "halt_after", "when": when}


def explanation_lines(explained: View) -> Iterator[str]:
    observed = f" (observed: {explained['observed']})" if explained["observed"] else ""
    needs = f", needing {', '.join(explained['roles'])}" if explained["roles"] else ""
    yield f"{explained['tool']}: {explained['decision']}{observed}{needs}. {explained['reason']}"
    yield from table([list(rule.values()) for rule in explained["rules"]], "  ")


def replay_lines(replayed: View) -> Iterator[str]:
    count, different, unkept = replayed["replayed"], replayed["different"], replayed["without_values"]
    if count or unkept:
        left_out = f" {unkept} were left out, because their values are erased or secret." if unkept else ""
        yield f"Of {count} recorded calls, {different} would fare differently.{left_out}"
    calls = replayed["calls"][-_MOST_SHOWN:]
    rows = [
        (c["id"], f"{c['before']} -> {c['after']}", c["tool"], shorten(compact(c["args"]), 70)) for c in calls
    ]
    yield from table(rows, "  ")
    if different > len(calls):
        yield "  `pointsman check --json` lists more."
