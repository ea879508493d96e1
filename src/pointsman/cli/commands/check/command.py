"""check: whether the file is right, and what it promises."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from click import option

from pointsman.cli.commands.check import decisions
from pointsman.cli.commands.check import warnings as slips
from pointsman.cli.commands.check.drill import run_drill
from pointsman.cli.commands.check.hazards import check_production
from pointsman.cli.commands.check.promises import promise, promise_lines
from pointsman.cli.connecting import connect
from pointsman.cli.options import ON_STORE, command, flag
from pointsman.cli.output import REFUSED, json_value
from pointsman.cli.session import Session
from pointsman.config.load import Config, load_config
from pointsman.config.settings import PolicyTest
from pointsman.engine.requests import snapshot
from pointsman.rules.errors import BadInput
from pointsman.rules.text import suggestion
from pointsman.service.lint import references, tool_named
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime, store_file
from pointsman.store.sqlite import Sqlite

_STANDINGS = {
    "active": "It is the active policy.",
    "first": "The store's first use will activate it.",
    "older": "It is an older policy, so processes follow the active one. `pointsman apply` goes back to it.",
    "new": "It is not applied, so a process that starts with it denies writes. Run `pointsman apply`.",
}


@command(ON_STORE)
@option("--call", nargs=2, metavar="TOOL JSON", help="Explain how one call would fare.")
@option("--watch", metavar="JSON", default="null", help="With --call: the watched value.")
@option("--drill", metavar="TOOL", help="Try its contract, with real writes to a test system.")
@option("--args", metavar="JSON", help="With --drill: the arguments.")
@flag("--yes", "-y", help="With --drill: do not ask first.")
@option("--agent", metavar="NAME", default="agent", help="With --call or --drill: who calls.")
@option("--context", metavar="JSON", default="{}", help="With --call or --drill: the call's context.")
@flag("--production", help="List what is unsafe in production.")
async def check(
    session: Session,
    call: tuple[str, str] | None,
    watch: str,
    drill: str | None,
    args: str | None,
    agent: str,
    context: str,
    production: bool,
) -> int:
    """Validate the file, and say what each tool is guaranteed.

    It runs the file's tests, and replays recorded calls under a changed policy. Nothing is applied.
    """
    if bool(call) + (drill is not None) + production > 1 or (args and not drill):
        raise BadInput("Give one of --call TOOL JSON, --drill TOOL with --args JSON, and --production.")
    settings = load_config(session.config)
    if production:
        return await check_production(session, settings)
    given_context = snapshot(json_value(context, "--context"), "context")
    async with _inspected(settings) as runtime:
        tools = {each.name: each.tool.definition.get("inputSchema") for each in runtime.ctx.catalog}
        found = await slips.found_in(PersonService(runtime), settings, settings.policy, tools)
        slips.refuse(settings, found, misspelt_too=True)
        if drill is not None:
            given_args = snapshot(json_value(args or "{}", "--args"), "arguments")
            return await run_drill(session, runtime, drill, agent, given_args, given_context)
        if call is None:
            return await _check_all(session, runtime, slips.warnings(settings, found))
        trial = PolicyTest(
            tool=call[0],
            agent=agent,
            args=snapshot(json_value(call[1], "--call"), "arguments"),
            context=given_context,
            watch=json_value(watch, "--watch"),
            expect="allow",
        )
        _check_call(session, runtime, trial)
        return 0


@asynccontextmanager
async def _inspected(settings: Config) -> AsyncIterator[Runtime]:
    """With its upstreams started. A store that is not there yet is not made."""
    with tempfile.TemporaryDirectory() as scratch:
        path = store_file(settings)
        stand_in = Sqlite(Path(scratch, "store.db")) if path and not path.exists() else None
        async with Runtime.open(settings, "inspects", database=stand_in) as runtime:
            await connect(runtime)
            yield runtime


def _check_call(session: Session, runtime: Runtime, trial: PolicyTest) -> None:
    tools = [listed.name for listed in runtime.ctx.catalog]
    policy = slips.as_read_here(PersonService(runtime), runtime.config.policy)
    tool = tool_named(trial.tool, tools, policy.names)
    if (
        tools
        and tool not in tools
        and trial.tool not in {name for _, name in references(runtime.config.spec)}
    ):
        raise BadInput(f"There is no tool `{trial.tool}`. {suggestion(trial.tool, [t.name for t in tools])}")
    explained = decisions.explain(policy, tool, runtime.ctx.catalog.own(tool), trial)
    session.report(explained, decisions.explanation_lines(explained))


async def _check_all(session: Session, runtime: Runtime, warnings: list[str]) -> int:
    config, governance = runtime.config, runtime.store.governance
    policy = slips.as_read_here(PersonService(runtime), config.policy)
    if not governance.policies:
        standing = "first"
    elif governance.policy.digest == policy.digest:
        standing = "active"
    else:
        standing = "older" if policy.digest in governance.policies else "new"
    tools = [listed.name for listed in runtime.ctx.catalog]
    declared = [tool_named(name, tools, policy.names) for name in config.spec.tools]
    promises = [promise(policy, tool) for tool in dict.fromkeys([*tools, *declared])]
    replayed = await PersonService(runtime).replay(policy.document) if standing in ("older", "new") else None
    tests = decisions.run_tests(config, policy, tools)
    failed = decisions.failed_test_lines(tests)
    lines = [
        *promise_lines(promises),
        *(decisions.replay_lines(replayed) if replayed else ()),
        *(f"Warning: {each}" for each in warnings),
        *failed,
        *([f"{len(tests) - len(failed)} of {len(tests)} tests passed."] if tests else ()),
        f"{config.file.path} is valid. {_STANDINGS[standing]}",
    ]
    found = {"tools": promises, "tests": tests, "warnings": warnings, "replay": replayed}
    session.report({"policy": policy.digest, "active": standing == "active", **found}, lines)
    return REFUSED if failed else 0
