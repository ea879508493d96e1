"""check --drill: whether a test system keeps the promises that a contract makes for it."""

from collections.abc import Iterator
from typing import Any

import click

from pointsman.cli.output import REFUSED, at_terminal, compact, say, table
from pointsman.cli.session import Session
from pointsman.engine.catalog import Listed, changed_words
from pointsman.rules.actions import Call
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.governance import scopes_of
from pointsman.rules.text import shorten
from pointsman.service.drill import Drill
from pointsman.service.runtime import Runtime


async def run_drill(
    session: Session, runtime: Runtime, tool: str, agent: str, given: dict[str, Any], context: dict[str, Any]
) -> int:
    listed = runtime.ctx.catalog.find(tool)
    call, args = Call(agent=agent, tool=listed.name), _arguments(runtime, listed, given)
    drill = Drill(runtime.ctx, runtime.config.policy, listed, call, {"args": args, "context": context})
    await _check_allowed(runtime, listed, drill, agent)
    _confirm(list(_warning(listed, drill, args)), session.yes)
    await drill.run()
    standing = drill.masked(drill.standing)
    passed = not any(each.verdict == "broken" or each.promise == "call" for each in drill.findings)
    told = {
        "tool": listed.name.name,
        "passed": passed,
        "promises": [each._asdict() for each in drill.findings],
        "left_behind": standing,
    }
    left = [shorten(compact(each), 200) if each is not None else "perhaps an effect" for each in standing]
    session.report(
        told, [*table(drill.findings), *(f"Left in {listed.name.upstream}: {each}" for each in left)]
    )
    return 0 if passed else REFUSED


def _arguments(runtime: Runtime, listed: Listed, given: dict[str, Any]) -> dict[str, Any]:
    contract = runtime.config.policy.contract(listed.name)
    promises = contract.lookup or contract.key_arg or contract.idempotent or contract.undo
    if contract.effect == "read" or not promises:
        raise BadInput(
            f"The contract of {listed.name.name} promises nothing to try. "
            "A drill is for a write with a `lookup`, `key_arg`, `idempotent` or `undo`."
        )
    args = {name: value for name, value in given.items() if name not in contract.filled}
    if problem := listed.schema.problem(args, contract.filled):
        raise BadInput(f"{problem} Give the call's arguments with --args JSON.")
    return args


async def _check_allowed(runtime: Runtime, listed: Listed, drill: Drill, agent: str) -> None:
    """A drill skips review, but nothing that no review could lift."""
    governance, undo = runtime.store.governance, drill.contract.undo
    for each in [listed, *([runtime.ctx.catalog.find(undo.tool, listed.name)] if undo else [])]:
        stripe = runtime.config.spec.upstreams[each.name.upstream].stripe
        contract = runtime.config.policy.contract(each.name)
        if stripe and stripe.live:
            raise Refused("A drill never runs with `live: true`. Use a test key, and remove that setting.")
        if contract.passport_arg or contract.plan:
            raise Refused(f"{each.name.name} needs a passport or a plan, and a drill has neither.")
        if governance.halt_over(scopes_of(Call(agent=agent, tool=each.name), governance)):
            raise Refused(
                f"{each.name.name} is halted, so nothing was sent. See `pointsman pending`.", "halted"
            )
        if each.changed(governance):
            raise Refused(changed_words(each.name), "tool_changed")
    try:
        await drill.read_watch()
    except ExpressionError as error:
        raise Refused(drill.masked(f"The watched value could not be read: {error}.")) from None
    for policy in [runtime.config.policy, *([governance.policy] if governance.policies else [])]:
        if (decision := policy.decide(listed.name, drill.variables)).ruling == "deny":
            raise Refused(drill.masked(f"The policy denies this call. {decision.reason}"), "denied")


def _warning(listed: Listed, drill: Drill, args: dict[str, Any]) -> Iterator[str]:
    undo = drill.contract.undo
    yield f"This makes REAL writes to `{listed.name.upstream}`, unreviewed and outside the ledger:"
    yield f"  {listed.name.name} {compact(drill.masked(args))}"
    if drill.repeats_on:
        yield f"  the same again, which has a second effect unless `{drill.repeats_on}` is right"
    yield f"  {undo.tool}, to undo it" if undo else "  The contract has no `undo`, so the effect stays."


def _confirm(lines: list[str], yes: bool) -> None:
    say(lines, err=True)
    if yes:
        return
    if not at_terminal():
        raise BadInput("There is no terminal to ask in, so nothing was sent. A person must run this.")
    if not click.confirm("Is that upstream a test system, and shall the drill go ahead?", err=True):
        raise Refused("Nothing was sent.")
