"""Halts and budgets."""

import asyncio
import json
import sys

import pytest

from pointsman import PointsmanError
from pointsman.rules.limits import Limits
from tests.support.world import until

CAP = "default: allow\nbudgets: [{name: cap, tool: refund, sum: args.amount, limit: 100, window: 1h}]\n"


@pytest.mark.parametrize(
    ("scope", "stopped"),
    [
        ([], [True, True, True]),
        (["--agent", "a"], [True, False, True]),
        (["--tool", "refund"], [True, True, False]),
        (["--task", "nightly"], [True, False, False]),
    ],
)
async def test_a_halt_stops_the_writes_in_its_scope_until_a_person_resumes(office, cli, scope, stopped):
    await office.open("default: allow\ntools: {get_order: {effect: read}}")

    async def halted():
        call = office.gateway.call
        actions = [
            await office.refund(agent="a", task="nightly"),
            await office.refund(agent="b", key=f"b{len(office.shop.calls)}"),
            await call("close_ticket", {"ticket": str(len(office.shop.calls))}, agent="a"),
        ]
        assert (await call("get_order", {"order_id": "A1"}, agent="a")).state == "succeeded"
        return [action.code == "halted" for action in actions]

    await cli("halt", *scope, "--reason", "drill")
    await office.restart()
    assert await halted() == stopped and len(office.shop.calls) == 1 + stopped.count(False)
    assert " ".join(["pointsman resume", *scope]) in await cli("pending")
    assert "No halt" in await cli("resume", "--agent", "other", "--yes", status=1)
    await cli("resume", *scope, "--yes")
    assert await halted() == [False] * 3


async def test_what_was_approved_before_a_halt_and_a_reboot_needs_approving_again(office, cli):
    await office.open("default: gentle")
    approved, waiting = await office.refund(1), await office.refund(2)
    await office.stack.aclose()
    await office.approve(approved.id)
    await cli("halt")
    await office.restart()
    assert "halted everything" in await cli("approve", waiting.id, "--yes", status=1)
    await cli("reject", waiting.id, "--yes")
    await cli("resume", "--yes")
    await cli("approve", waiting.id, "--yes", status=1)
    assert "approved before a halt" in await cli("show", approved.id) and office.paid == []
    await office.approve(approved.id)
    await office.outcome(approved)
    assert office.paid == [1]


async def test_a_retry_during_a_halt_hears_what_happened(office, cli):
    await office.open("default: allow")
    first = await office.refund(key="k")
    await cli("halt")
    assert (await office.refund(key="k")).result == first.result


async def test_a_halt_works_while_the_file_has_a_mistake_and_a_resume_takes_admin_grade(office, cli):
    await office.open(policy := "default: allow\nadmin_grade: medium", piet="professional")
    cli.write("defualt: allow")
    await cli("halt", "--as", "piet")
    cli.write(policy)
    review = await cli.data("resume", "--yes")
    assert (review["state"], (await office.refund()).code) == ("held", "halted")
    await office.approve(review["id"], "--as", "piet")
    assert (await office.refund()).state == "succeeded"


async def test_a_veto_to_the_depot_halts_that_agent(office, cli):
    await office.open("default: gentle")
    await cli("reject", (await office.refund(agent="a")).id, "--depot", "--yes")
    assert [(await office.refund(2, agent=name)).state for name in "ab"] == ["denied", "held"]


async def test_a_rule_trips_a_halt_after_so_many_denials_or_unknown_outcomes(office, cli):
    await office.open("""
default: allow
rules:
  - {when: args.amount > 100, then: deny, halt_after: {denials: 3, window: 1h}}
  - {halt_after: {unknown: 2, window: 1h, scope: tool}}
""")
    codes = [(await office.refund(amount, agent="a")).code for amount in (500, 500, 1, 500, 2)]
    assert codes == ["denied", "denied", None, "denied", "halted"]
    assert "3 denials in 1h" in await cli("pending")
    office.shop.faults["refund"] += ["reply lost"] * 2
    states = [(await office.refund(3, agent=agent)).state for agent in "bd"]
    assert states == ["unknown_manual"] * 2 and (await office.refund(5, agent="c")).code == "halted"


@pytest.mark.parametrize(("policy", "runs"), [(CAP, 10), ("default: allow", 20)], ids=["capped", "control"])
async def test_twenty_parallel_refunds_of_ten_against_a_cap_of_a_hundred(world, policy, runs):
    await world.open(policy, {})
    actions = await asyncio.gather(*(world.refund(10, order=f"O{n}") for n in range(20)))
    assert (len(world.shop.refunds), [a.code for a in actions].count("budget")) == (runs, 20 - runs)


async def test_an_unknown_outcome_keeps_its_share_and_a_proven_failure_gives_it_back(office, cli):
    await office.open(CAP + "tools: {refund: {failed_when: error == 'declined'}}")
    office.shop.faults["refund"] += ["declined", "request lost"]
    failed, unknown, refused = [await office.refund(60, order) for order in "ABC"]
    assert (failed.state, unknown.state, refused.code) == ("failed", "unknown_manual", "budget")
    assert "allows 100 in 1h, and 60 is spent" in refused.reason
    assert (await office.refund(-60)).state == "denied"
    await cli("resolve", unknown.id, "--did-not-happen", "--yes")
    assert (await office.refund(100)).state == "succeeded"


async def test_a_budget_counts_per_value_and_its_window_rolls(office, later):
    await office.open(
        "default: allow\nbudgets: [{name: n, per: [agent.name, args.order_id], limit: 1, window: 1h}]"
    )
    calls = [(1, "A", "a"), (2, "A", "a"), (3, "B", "a"), (4, "A", "b")]
    assert [(await office.refund(n, o, agent=a)).code for n, o, a in calls] == [None, "budget", None, None]
    later(3500)
    assert (await office.refund(5, "A", agent="a")).code == "budget"
    later(101)
    assert (await office.refund(6, "A", agent="a")).code is None


async def test_held_calls_meet_the_budget_when_they_are_sent(office):
    await office.open(CAP.replace("allow", "gentle"))
    held, outcomes = [await office.refund(60, order) for order in "AB"], []
    for action in held:
        await office.approve(action.id)
        outcomes.append((await office.outcome(action)).code)
    assert (outcomes, office.paid) == ([None, "budget"], [60])


SPENDER = """
import asyncio, itertools, sys
from pointsman import Gateway

async def main():
    async with Gateway.open() as gateway:
        @gateway.tool
        async def refund(amount: int):
            with open("paid", "a") as books:
                books.write(f"{amount}\\n")

        async def spend():
            while not (await gateway.call("refund", {"amount": 10}, key=f"{sys.argv[1]}{next(keys)}")).code:
                pass

        keys = itertools.count()
        print(flush=True)
        sys.stdin.readline()
        await asyncio.gather(*(spend() for _ in range(4)))

asyncio.run(main())
"""


async def spenders(cli):
    """Two processes that start together, and pay until they are refused."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": cli.folder}
    both = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", SPENDER, name, **pipes) for name in "ab"
    ]
    for process in both:
        await process.stdout.readline()
    for process in both:
        process.stdin.close()
    return both


async def test_a_budget_is_exact_across_processes(cli, store_location):
    cli.write(f"store: {store_location}\n{CAP.replace('100', '1000')}")
    assert [await process.wait() for process in await spenders(cli)] == [0, 0]
    assert (cli.folder / "paid").read_text() == "10\n" * 100


async def test_no_process_records_a_dispatch_after_a_halt(cli):
    cli.write("default: allow")
    both = await spenders(cli)
    try:
        await until((cli.folder / "paid").exists)
    finally:
        await cli("halt")
    assert [await process.wait() for process in both] == [0, 0]
    kinds = [json.loads(line)["type"] for line in (await cli("log", "--json")).splitlines()]
    assert "dispatched" not in kinds[kinds.index("halted") :]
    assert kinds.count("dispatched") == len((cli.folder / "paid").read_text().split())


async def test_an_agent_may_have_only_so_many_held_actions(office, monkeypatch):
    monkeypatch.setattr("pointsman.engine.intake.LIMITS", Limits(held_per_agent=2))
    await office.open("default: gentle")
    first, _, third = [await office.refund(amount) for amount in (1, 2, 3)]
    assert third.code == "too_many" and "limit of 2" in third.reason
    with pytest.raises(PointsmanError, match="another agent's"):
        await office.gateway.withdraw(first.id, agent="other")
    await office.gateway.withdraw(first.id)
    assert (await office.refund(3)).state == "held"
