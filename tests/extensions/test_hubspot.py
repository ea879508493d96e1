import asyncio
import time

import pytest

from examples.stand_ins.hubspot import error
from pointsman.extensions.hubspot import api as module
from pointsman.rules.errors import BadInput
from tests.support.vendors import hubspot_upstream

NEW = {"properties": {"subject": "Broken", "hs_pipeline_stage": "1"}}
CHANGE = {"hs_pipeline_stage": "4", "hs_ticket_priority": "HIGH"}


def failing_plan(tool, args):
    doomed = {"id": "doomed", "tool": "create_ticket", "args": {"properties": {"subject": "No stage"}}}
    return {"title": "Fails", "steps": [{"id": "first", "tool": tool, "args": args}, doomed]}


@pytest.mark.parametrize("fault", ["lose_reply", "bad_gateway", "lose_request", "land_late"])
async def test_one_ticket_whatever_is_lost(opened, hubspot, fault):
    hubspot.faults.append(fault)
    action = await (await opened(hubspot_upstream(hubspot))).call("create_ticket", NEW)
    hubspot.land()
    assert (action.state, action.result["id"], list(hubspot.tickets)) == ("succeeded", "1", ["1"])
    assert not any("search" in request.path for request in hubspot.requests)


async def test_a_refused_second_send_is_not_a_failure(opened, hubspot):
    answer = hubspot.answer

    def overtaken(request):
        if request.method == "POST" and hubspot.late:
            answer(hubspot.late.pop())
        return answer(request)

    hubspot.answer = overtaken
    hubspot.faults.append("land_late")
    action = await (await opened(hubspot_upstream(hubspot))).call("create_ticket", NEW)
    assert (action.state, len(hubspot.writes), len(hubspot.tickets)) == ("succeeded", 2, 1)


@pytest.mark.parametrize("settings", ["", "marker: not_there"])
async def test_no_ticket_is_opened_without_a_unique_marker(opened, hubspot, settings):
    hubspot.marker_is_unique = False
    action = await (await opened(hubspot_upstream(hubspot, settings))).call("create_ticket", NEW)
    assert (action.state, "requires unique values" in action.error, hubspot.writes) == ("failed", True, [])


async def test_only_listed_properties_are_read_or_written(opened, hubspot):
    gateway, ticket = await opened(hubspot_upstream(hubspot)), hubspot.open_ticket(content="Private")
    for name in ("content", "pointsman_key"):
        action = await gateway.call("update_ticket", {"ticket_id": ticket, "properties": {name: "x"}})
        assert action.code == "invalid_arguments"
    assert "Private" not in str(await gateway.call("get_ticket", {"ticket_id": ticket}))
    assert hubspot.writes == []
    with pytest.raises(BadInput, match="must not write the marker"):
        await opened(hubspot_upstream(hubspot, "marker: subject"))


@pytest.mark.parametrize("faults", [[], ["lose_reply"], ["lose_request"], [None, None, "lose_reply"]])
async def test_an_undo_restores_the_previous_values(opened, hubspot, faults):
    gateway, ticket = await opened(hubspot_upstream(hubspot)), hubspot.open_ticket(hs_pipeline_stage="2")
    hubspot.faults.extend(faults)
    task = await gateway.plan(failing_plan("update_ticket", {"ticket_id": ticket, "properties": CHANGE}))
    assert (task.verdict, hubspot.tickets) == ("rolled_back", {ticket: {"hs_pipeline_stage": "2"}})
    assert b"HIGH" in hubspot.writes[0].body


async def test_an_undo_leaves_a_later_edit_alone(opened, hubspot):
    gateway, ticket = await opened(hubspot_upstream(hubspot)), hubspot.open_ticket(hs_pipeline_stage="2")
    answer = hubspot.answer

    def edited_meanwhile(request):
        if request.method == "POST":
            hubspot.tickets[ticket]["hs_pipeline_stage"] = "3"
        return answer(request)

    hubspot.answer = edited_meanwhile
    task = await gateway.plan(failing_plan("update_ticket", {"ticket_id": ticket, "properties": CHANGE}))
    assert (task.verdict, hubspot.tickets[ticket]["hs_pipeline_stage"]) == ("blocked", "3")


async def test_only_our_own_tickets_are_archived(opened, hubspot):
    gateway, theirs = await opened(hubspot_upstream(hubspot)), hubspot.open_ticket(subject="Theirs")
    assert (await gateway.plan(failing_plan("create_ticket", NEW))).verdict == "rolled_back"
    assert (await gateway.call("archive_ticket", {"ticket_id": theirs})).state == "failed"
    assert (list(hubspot.tickets), len(hubspot.archived)) == ([theirs], 1)


async def test_requests_are_paced(opened, hubspot, monkeypatch):
    monkeypatch.setattr(module, "_WINDOW_S", 0.3)
    gateway, ticket = await opened(hubspot_upstream(hubspot, "requests_per_10s: 2")), hubspot.open_ticket()
    began = time.monotonic()
    reads = await asyncio.gather(*(gateway.call("get_ticket", {"ticket_id": ticket}) for _ in range(5)))
    assert {each.state for each in reads} == {"succeeded"}
    assert time.monotonic() - began >= 0.6


async def test_the_daily_limit_stops_further_requests(opened, hubspot):
    hubspot.faults.append(error(429, "RATE_LIMITS", "Daily limit.", policyName="DAILY"))
    gateway = await opened(hubspot_upstream(hubspot))
    states = [(await gateway.call("create_ticket", NEW)).state for _ in range(2)]
    assert (states, len(hubspot.writes)) == (["failed", "failed"], 1)
