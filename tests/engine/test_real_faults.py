"""Real proxies, real upstream processes and real signals."""

import asyncio
import json
from random import Random
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from bench.faults.cases import run_rounds
from bench.faults.rig import Rig
from tests.support.project import CLIENT, Project
from tests.support.world import until

pytestmark = pytest.mark.integration
GATED = {"fault": "waits at the gate"}


@pytest.fixture
async def rig(tmp_path, store_location):
    async with Rig.open(tmp_path, store_location, wait="2m", timeout="2m") as made:
        yield made


def about(result):
    return result["_meta"]["pointsman/action"]


def value(result):
    return json.loads(result["content"][0]["text"])


async def reaches(rig, item, state):
    async def there():
        action = (await rig.actions()).get(item)
        return action and action.state == state and action

    return await until(there)


async def landed(rig, *items):
    await until(lambda: rig.counted("effects").keys() >= set(items))


async def test_a_charge_whose_reply_dies_with_the_gateway_is_made_once_and_its_result_comes_back(rig):
    first, second = await asyncio.gather(rig.start_proxy(), rig.start_proxy())
    tools = ("pay_lookup", "pay_key", "crm_bound", "crm_plain")
    for tool in tools:
        first.call(tool, item=tool, **GATED)
    first.call("pay_bound", item="lost", fault="request lost")
    await landed(rig, *tools)
    await until(lambda: "lost" in rig.counted("requests"))
    first.signal(SIGKILL)
    for tool in tools[:3]:  # nobody has asked the second gateway for anything
        await reaches(rig, tool, "succeeded")
        again = await second.call(tool, item=tool, **GATED)
        assert (about(again)["replayed"], "id" in value(again)) == (True, True)
    await reaches(rig, "lost", "succeeded")
    assert (await reaches(rig, "crm_plain", "unknown_manual")).attempts[0].ended
    assert about(await second.call("crm_plain", item="crm_plain", **GATED))["state"] == "unknown_manual"
    assert set(rig.counted("effects").values()) == {1}
    rig.open_gate("crm_bound"), rig.open_gate("crm_plain")


async def test_a_paused_gateway_is_not_taken_for_a_dead_one(rig):
    paused, _ = await asyncio.gather(rig.start_proxy(), rig.start_proxy())
    paused.call("crm_bound", item="lost", fault="request lost")
    reply = paused.call("crm_plain", item="answered", **GATED)
    await until(lambda: len(rig.counted("requests")) == 2)
    # While this process has the store's lock, the gateway cannot be paused with it.
    await rig.runtime.store.write(lambda _: paused.signal(SIGSTOP))
    await reaches(rig, "answered", "unknown_manual")

    async def looked_past_the_bound():
        action = (await rig.actions())["lost"]
        return action.doubted and action.due > action.doubted + 7000 and action

    action = await until(looked_past_the_bound)
    assert (action.state, action.attempts[0].ended, rig.counted("requests")["lost"]) == ("in_doubt", None, 1)
    rig.open_gate("answered")
    paused.signal(SIGCONT)
    await reaches(rig, "answered", "succeeded")
    await reply
    paused.signal(SIGKILL)
    await reaches(rig, "lost", "succeeded")
    assert rig.counted("effects") == {"lost": 1, "answered": 1}


async def test_a_crashed_upstream_is_started_again(rig):
    proxy = await rig.start_proxy()
    proxy.call("crm_lookup", item="done", **GATED)
    proxy.call("crm_key", item="lost", fault="request lost")
    await until(lambda: len(rig.counted("requests")) == 2 and rig.counted("effects"))
    rig.signal_crm(proxy)
    assert (await reaches(rig, "done", "succeeded")).settled_by == "lookup"
    await reaches(rig, "lost", "succeeded")
    assert about(await proxy.call("crm_plain", item="new"))["state"] == "succeeded"
    assert rig.counted("effects") == {"done": 1, "lost": 1, "new": 1}


@pytest.mark.parametrize("way", ["disconnect", "SIGTERM"])
async def test_a_call_under_way_outlasts_its_client_and_a_request_to_stop(rig, way):
    proxy = await rig.start_proxy()
    proxy.call("crm_plain", item="cancelled", **GATED)
    await landed(rig, "cancelled")
    proxy.tell("notifications/cancelled", {"requestId": proxy.last})
    proxy.call("pay_plain", item="awaited", **GATED)
    await landed(rig, "awaited")
    proxy.process.stdin.close() if way == "disconnect" else proxy.signal(SIGTERM)
    ending = asyncio.ensure_future(proxy.process.wait())
    await asyncio.wait([ending], timeout=0.5)
    assert not ending.done()
    rig.open_gate("cancelled"), rig.open_gate("awaited")
    assert await ending == 0
    assert [action.state for action in (await rig.actions()).values()] == ["succeeded"] * 2


async def test_resolve_on_the_command_line(tmp_path, store_location):
    async with Rig.open(tmp_path, store_location, wait="2m", timeout="2m", give_up_after="0s") as rig:
        project, proxy = Project(tmp_path), await rig.start_proxy(CLIENT)
        project.run("init")
        ids = {}
        for item, tool in (("yes", "pay_plain"), ("no", "pay_plain"), ("late", "pay_lookup")):
            ids[item] = about(await proxy.call(tool, item=item, fault="request lost"))["id"]
            await reaches(rig, item, "unknown_manual")
        listed = project.run("pending").stdout
        assert all(f"pointsman resolve {each}" in listed for each in ids.values())
        project.run("resolve", ids["yes"], "--happened", "--look", status=2)
        project.run("resolve", ids["yes"], "--happened", "--result", '{"id": 7}', "--yes")
        project.run("resolve", ids["no"], "--did-not-happen", "--yes")
        assert value(await proxy.call("pay_plain", item="yes", fault="request lost")) == {"id": 7}
        assert about(await proxy.call("pay_plain", item="no"))["state"] == "succeeded"
        assert (
            "nothing to resolve" in project.run("resolve", ids["no"], "--happened", "--yes", status=1).stderr
        )
        proxy.process.stdin.close()  # the command starts the upstreams itself
        await proxy.process.wait()
        assert project.json("resolve", ids["late"], "--look", status=3)["look"]["finding"] == "absent"
        rig.take_effect("pay", "late")
        assert project.json("resolve", ids["late"], "--look")["recovered"]
        assert (project.json("pending"), rig.counted("requests")["late"]) == ([], 1)
        assert "signed" in project.run("log").stdout
        project.run("verify")


async def test_a_round_of_the_benchmark(tmp_path):
    async with Rig.open(tmp_path) as rig:
        verdicts = await run_rounds(rig, ["gateway killed"], Random(0))
    assert [name for name, each in verdicts.items() if each.problem in ("duplicate", "wrong outcome")] == []
    assert {each.state for each in verdicts.values()} >= {"succeeded", "unknown_manual"}
