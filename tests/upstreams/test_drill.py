import json

import pytest

from pointsman.cli.commands.check import run_drill
from pointsman.cli.session import Session
from pointsman.config.load import load_config
from pointsman.rules.errors import PointsmanError
from pointsman.service.drill import prepare_drill
from pointsman.service.runtime import Runtime
from tests.support.rest_shop import CONTRACT, RestShop
from tests.support.vendors import hubspot_upstream, stripe_upstream

REFUND = {"order": "A1", "amount": 5}


@pytest.fixture
def shop():
    with RestShop() as server:
        yield server


@pytest.fixture
def drill(project, capsys):
    async def run(text, tool="refund", args=REFUND):
        project.write(text)
        async with Runtime.open(load_config(project.config), "inspects") as runtime:
            await runtime.connect()
            status = await run_drill(
                Session(yes=True, as_json=True), await prepare_drill(runtime, tool, "agent", args, {})
            )
        told = json.loads(capsys.readouterr().out)
        return (
            status,
            {each["promise"]: each["verdict"] for each in told["promises"]},
            len(told["left_behind"]),
        )

    return run


def test_it_asks_first_and_respects_a_halt(project, shop):
    project.write(shop.upstream() + CONTRACT)
    command = ("check", "--drill", "refund", "--args", json.dumps(REFUND))
    assert "REAL writes" in project.run(*command, status=2).stderr
    assert shop.writes == []
    assert project.run(*command, "--yes").stdout.count(" held ") == 3
    assert (len(shop.writes), shop.refunds) == (3, [])
    project.run("init")
    project.run("halt")
    assert "halted" in project.run(*command, "--yes", status=1).stderr
    assert len(shop.writes) == 3


async def test_an_ignored_key_is_caught_and_both_effects_are_undone(drill, shop):
    shop.deduplicates = False
    found = await drill(shop.upstream() + CONTRACT)
    assert (found, shop.refunds) == ((1, {"lookup": "held", "key_arg": "broken", "undo": "held"}, 0), [])


async def test_a_blind_lookup_is_caught(drill, shop):
    shop.lists = False
    status, verdicts, _ = await drill(shop.upstream() + CONTRACT + "    settles_within: 100ms")
    assert (status, verdicts["lookup"], verdicts["settles_within"]) == (1, "broken", "broken")


async def test_a_lookup_that_finds_anything_is_caught(drill, shop):
    loose = CONTRACT.replace("result.exists(r, r.reference == action.key)", "size(result) > 0")
    shop.refunds.append({"id": "R0"})
    assert await drill(shop.upstream() + loose) == (1, {"lookup": "broken"}, 0)
    assert shop.writes == []


async def test_an_undo_that_does_nothing_is_not_believed(drill, shop):
    shop.cancels = False
    _, verdicts, left = await drill(shop.upstream() + CONTRACT)
    assert (verdicts["undo"], left) == ("not established", 1)


async def test_the_ready_contracts_hold(drill, stripe, hubspot):
    held = {"lookup": "held", "key_arg": "held"}
    refund = {"charge": stripe.charge(1000), "amount": 1}
    assert await drill(stripe_upstream(stripe), "create_refund", refund) == (0, held, 1)
    crm, properties = hubspot_upstream(hubspot), {"properties": {"hs_pipeline_stage": "4"}}
    assert await drill(crm, "create_ticket", properties) == (0, held | {"undo": "held"}, 0)
    update = properties | {"ticket_id": hubspot.open_ticket(hs_pipeline_stage="1")}
    assert await drill(crm, "update_ticket", update) == (
        0,
        dict.fromkeys(("lookup", "idempotent", "undo"), "held"),
        0,
    )
    assert list(hubspot.tickets.values()) == [{"hs_pipeline_stage": "1"}]


async def test_what_is_never_drilled(drill, shop, stripe):
    refund = {"charge": "ch_1", "amount": 1}
    for arguments, words in [
        ((shop.upstream() + "default: deny",), "denies"),
        ((shop.upstream(), "refunds"), "promises nothing"),
        ((shop.upstream(), "refund", {}), "--args"),
        ((stripe_upstream(stripe, "sk_live_x", "live: true"), "create_refund", refund), "live: true"),
    ]:
        with pytest.raises(PointsmanError, match=words):
            await drill(*arguments)
    assert shop.requests + stripe.requests == []
