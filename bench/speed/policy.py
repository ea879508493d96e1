"""What a large policy and a budget with a long history cost."""

import asyncio
import itertools

from bench.speed.figures import Figure, number
from bench.speed.rig import CONFIG, Rig, write
from bench.speed.run import median_ms
from pointsman.rules.expressions import Variables
from pointsman.rules.policy import Policy
from pointsman.rules.tools import ToolName

BUDGET = "budgets: [{name: all, sum: '1', limit: 1000000000, window: 1d}]"


async def rules(run):
    written = [
        {"tool": f"tool{n % 100}", "when": f"args.amount > {n} && args.to != 'x{n}'", "then": "gentle"}
        for n in range(1000)
    ]
    policy, tools = Policy({"rules": written}), [ToolName(f"tool{n}", "shop") for n in range(100)]
    calls = ((tools[n % 100], {"args": {"amount": n + 1, "to": "alice"}}) for n in itertools.count())

    async def decide():
        tool, values = next(calls)
        assert policy.decide(tool, Variables(values)).ruling == "gentle"

    [took] = await median_ms([decide], run.times(1000))
    yield Figure("A decision, with 1,000 rules over 100 tools", took, "ms", must=0.3)


async def budget(run):
    hundreds = run.times(200)
    async with (
        Rig.made(run.folder(), CONFIG + BUDGET).open() as new,
        Rig.made(run.folder(), CONFIG + BUDGET).open() as old,
    ):
        for _ in range(hundreds):
            await asyncio.gather(*(write(old) for _ in range(100)))
        early, late = await median_ms([lambda: write(new), lambda: write(old)], run.times(1000))
    what = f"A write after {100 * hundreds:,} charges ({number(late)} ms), against a new store"
    yield Figure(what, late / early, "times", must=1.25)
