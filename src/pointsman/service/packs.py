"""Running the tests that a pack carries. They need no server and no store."""

from collections.abc import Iterator

import msgspec

from pointsman.config.packs import LoadedPack, PackTest
from pointsman.rules.actions import Call, call_variables
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.policy import Policy
from pointsman.rules.text import suggestion
from pointsman.rules.tools import ToolName


def run_tests(loaded: LoadedPack) -> list[str]:
    """A sentence for each thing that a test expects and the pack does not do."""
    pack = loaded.pack
    policy = Policy({"packs": {pack.name: msgspec.to_builtins(pack)}})
    return [
        f"Test {number} of the {pack.name} pack ({test.tool}): {failure}"
        for number, test in enumerate(loaded.tests, 1)
        for failure in _failures(policy, pack.name, test)
    ]


def _failures(policy: Policy, name: str, test: PackTest) -> Iterator[str]:
    tool, tools = ToolName(test.tool, name), policy.spec.packs[name].tools
    if test.tool not in tools:
        yield f"the pack has no such tool. {suggestion(test.tool, tools)}"
        return
    call = Call(agent="agent", tool=tool, undoable=test.undoable)
    variables = call_variables(call, "", "", {"args": test.args, "watch": test.watch}).at(0)
    decision, contract = policy.decide(tool, variables), policy.contract(tool)
    found = "a read" if policy.is_read(tool, variables) else decision.ruling
    if found != (expected := test.expect or "a read"):
        yield f"expected {expected}, but it is {found}. {decision.reason}"
    try:
        summary = str(variables.value(contract.summary) or "") if test.expect else ""
        if test.summary is not None and summary != test.summary:
            yield f"expected the summary `{test.summary}`, but it is `{summary}`."
        written = variables.value(contract.writes) if test.expect else None
    except ExpressionError as error:
        yield f"{error}."
        return
    for path in test.writes:
        if path not in (written if isinstance(written, list) else [written]):
            yield f"expected `writes` to name `{path}`."
