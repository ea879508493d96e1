"""A standing approval: what it covers, what it never lifts, and what ends it."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from pointsman import Gateway
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.governance import Revoke
from pointsman.rules.tools import ToolName
from pointsman.service.grants import UNDOABLE, approve_with_grant, grant_from
from tests.audit.test_lost_stores import lose
from tests.engine.test_unseen import Lenient
from tests.support.packed import Workshop
from tests.support.project import Project
from tests.verify.forger import check, failed, proof_of, trust_of

POLICY = """
rules:
  - {tool: refund, then: gentle}
  - {tool: refund, when: args.amount > 100, then: medium}
  - {tool: refund, when: args.amount > 1000, then: deny}
"""


async def grant(world, action, person="olga", lasts="1h", **terms):
    view = await world.show(action.id)
    made = await approve_with_grant(
        world.service, view, grant_from(view, lasts, **terms), lambda review: world.signed(review, person)
    )
    return made.grant["id"]


async def granted(world, policy=POLICY, **terms):
    await world.open(policy)
    made = await grant(world, first := await world.refund(order="first"), **terms)
    await world.reaches(first.id, "succeeded")
    return made


async def verifies(world, subject=None):
    report = check(await proof_of(world, subject), await trust_of(world))
    assert failed(report) == set()
    return report


async def test_it_covers_one_agent_up_to_its_reviewers_and_a_proof_names_it(world):
    made = await granted(world)
    covered = await world.refund(20)
    others = [await world.refund(500), await world.refund(5000), await world.refund(20, agent="another")]
    assert [each.state for each in (covered, *others)] == ["succeeded", "held", "denied", "held"]
    assert (await world.show(covered.id))["grant"] == made
    told = (await verifies(world, covered.id)).subject
    assert (told["grant"]["id"], [vote["person"] for vote in told["votes"]]) == (made, ["olga"])
    await verifies(world, others[0].id)
    await verifies(world)


async def test_it_releases_what_waits_and_uses_are_exact_across_gateways(world):
    await world.open(POLICY)
    first, waiting = await world.refund(1), await world.refund(2)
    await grant(world, first, uses=4)
    await world.reaches(waiting.id, "succeeded")
    async with Gateway.open(world.path) as second:
        world.shop.register(second)
        gateways = [world.gateway, second] * 4
        calls = (each.call("refund", {"order_id": f"B{n}", "amount": 5}) for n, each in enumerate(gateways))
        states = sorted(each.state for each in await asyncio.gather(*calls))
    assert states == ["held"] * 5 + ["succeeded"] * 3
    assert await world.service.grants() == []
    await verifies(world)


async def test_several_reviewers_sign_the_same_grant(world):
    await world.open(POLICY)
    first = await world.refund(500)
    made = await grant(world, first)
    early = await world.refund(600)
    assert early.state == "held"
    assert await grant(world, first, "piet") == made
    await world.reaches(early.id, "succeeded")
    assert [each["signers"] for each in await world.service.grants()] == [["olga", "piet"]]
    await verifies(world)


@pytest.mark.parametrize("end", ["revoked", "all", "signer", "time", "halt all", "halt tool:refund"])
async def test_what_ends_it(world, end):
    clock = world.clock
    made = await granted(world, person="otto")
    assert (await world.refund(20)).state == "succeeded"
    if end in ("revoked", "all"):
        await world.service.revoke_grants([made] if end == "revoked" else None, "pia")
    elif end == "signer":
        await world.change(Revoke(name="otto"))
    elif end == "time":
        clock.advance("61m")
    else:
        await world.halt(end.split()[1])
        await world.resume(end.split()[1])
    assert (await world.refund(30)).state == "held"
    assert await world.service.grants() == []
    await verifies(world)


async def test_a_call_that_is_not_yet_sent_is_held_when_its_grant_is_revoked(world):
    await world.open(POLICY + "tools: {refund: {delay: 10m}}")
    await grant(world, await world.refund(1))
    delayed = await world.refund(2, wait=0)
    assert delayed.state == "ready"
    await world.service.revoke_grants(None, "pia")
    view = await world.show(delayed.id)
    assert (view["state"], view["grant"]) == ("held", None)


async def test_a_condition_that_is_false_or_fails_covers_nothing(world):
    await granted(world, when="args.amount < 50 && 10 / (args.amount - 7) < 100")
    assert [(await world.refund(n)).state for n in (20, 60, 7)] == ["succeeded", "held", "held"]


@pytest.mark.parametrize(
    ("when", "state"),
    [("now > timestamp('2020-01-01T00:00:00Z')", "succeeded"), ("preview.rows < 9", "held")],
)
async def test_a_condition_sees_the_time_and_covers_no_call_that_lacks_its_preview(world, when, state):
    await granted(world, when=when)
    assert (await world.refund(20)).state == state
    await verifies(world)


async def test_it_lifts_no_budget_and_no_hold_on_a_repeat(world):
    await granted(
        world, POLICY + "budgets: [{name: all, tool: refund, sum: args.amount, limit: 90, window: 1h}]"
    )
    done = await world.refund(20)
    assert (done.state, (await world.refund(70)).code) == ("succeeded", "budget")
    assert (await world.gateway.repeat(done.id)).state == "held"


async def test_bad_terms_and_unsigned_votes_approve_nothing(world):
    await world.open(POLICY)
    first = await world.refund()
    for terms in ({"when": "amount < 5"}, {"when": " "}, {"lasts": "0s"}, {"lasts": "99d"}, {"tool": ""}):
        with pytest.raises(BadInput):
            await grant(world, first, **terms)
    await world.halt()
    with pytest.raises(Refused, match="halt"):
        await grant(world, first)
    assert (await world.show(first.id))["review"]["votes"] == []


@pytest.mark.integration
async def test_anything_that_can_be_undone_is_not_the_guards_own_files(world, tmp_path):
    shop = await Workshop(world, tmp_path / "work").open("rules: [{then: gentle}]", with_git=True)
    first = await shop.call("write_file", path="a.txt", content="1")
    hook = await shop.call("write_file", path=".git/hooks/pre-commit", content="x")
    linked = await shop.call("write_file", path="b.txt", content="2")
    (shop.folder / "b.txt").symlink_to(shop.folder / ".git/config")
    await grant(world, first, tool="*", when=UNDOABLE)
    await world.reaches(first.id, "succeeded")
    assert (await shop.call("move_file", source="a.txt", destination="c.txt")).state == "succeeded"
    assert (await shop.call("write_file", path=".git/info/exclude", content="x")).state == "held"
    assert (await world.show(hook.id))["state"] == "held"
    await world.reaches(linked.id, "held")
    assert "Olga" in (shop.folder / ".git/config").read_text()
    await verifies(world)


@pytest.mark.parametrize(("fault", "state"), [("", "succeeded"), ("error after effect", "held")])
async def test_it_lifts_no_hold_on_a_twin(world, fault, state):
    await granted(world, POLICY + "tools: {refund: {repeat_window: 1ms}}")
    world.shop.faults["refund"].append(fault)
    await world.refund(20)
    await asyncio.sleep(0.01)
    assert (await world.refund(20)).state == state


@pytest.mark.integration
async def test_a_restore_does_not_revive_it(world, store_location):
    await granted(world)
    await world.stop()
    await asyncio.to_thread((project := Project(world.path.parent)).run, "store", "backup", "saved")
    assert len(await world.service.revoke_grants(None, "pia")) == 1
    await world.stack.aclose()
    lose(project, store_location)
    project.run("store", "restore", "saved")
    await world.open(POLICY, team={})
    await world.resume()
    assert ((await world.refund(20)).state, await world.service.grants()) == ("held", [])


@pytest.mark.parametrize(("rule", "when"), [("args.amount > 0", None), ("true", "args.amount < 5")])
async def test_it_covers_no_argument_that_nobody_reads(world, rule, when):
    await world.open(f"rules: [{{tool: pay, when: {rule}, then: gentle}}]")
    await world.gateway._runtime.engine.offer("bank", [Lenient(ToolName("pay", "bank"))])
    first, waiting = [await world.gateway.call("pay", {"amount": 1} | more) for more in ({}, {"total": 90})]
    await grant(world, first, when=when)
    later = [await world.gateway.call("pay", {"amount": 2} | more) for more in ({}, {"total": 90})]
    assert [each.state for each in later] == ["succeeded", "held"]
    assert (await world.show(waiting.id))["state"] == "held"


@pytest.mark.integration
async def test_a_condition_on_the_rows_of_a_real_database(world, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as database:
        database.executescript(
            "CREATE TABLE t (id integer PRIMARY KEY, v); INSERT INTO t VALUES (1, 0), (2, 0)"
        )
    (folder := tmp_path / "set-up").mkdir()
    await asyncio.to_thread(Project(folder).run, "init", "--sql", url := f"sqlite:///{path}", "--yes")
    await world.open(f"upstreams: {{db: {{sql: '{url}'}}}}\nrules: [{{tool: sql_execute, then: gentle}}]")

    def update(words):
        return world.gateway.call("sql_execute", {"sql": f"UPDATE t SET {words}"})

    await grant(world, first := await update("v = 1 WHERE id = 1"), when=f"preview.rows < 2 && {UNDOABLE}")
    await world.reaches(first.id, "succeeded")
    assert [(await update(each)).state for each in ("v = 2 WHERE id = 2", "v = 3")] == ["succeeded", "held"]
    await verifies(world)
