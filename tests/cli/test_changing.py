"""Edits, watched values, and changing the policy."""

import re

import pytest

from pointsman import Gateway
from tests.support.world import until

GRADED = """\
tools: {refund: {once_per: args.order_id}}
budgets: [{name: cap, tool: refund, sum: args.amount, limit: 6000, window: 1h}]
rules:
  - {tool: refund, when: args.amount > 100, then: medium}
  - {tool: refund, when: args.amount > 1000, then: steep}
  - {tool: refund, when: args.amount > 9000, then: deny, reason: Ask finance.}
"""
WATCHED = """\
tools:
  get_order: {effect: read}
  refund:
    watch: {tool: get_order, args: {order_id: args.order_id}, value: result.payee}
    undo: {tool: close_ticket, args: {ticket: watch}}
rules: [{tool: refund, when: watch == "eve", then: deny}]
"""


async def test_an_edit_runs_in_place_of_the_request_which_still_maps_to_it(office):
    await office.open(GRADED)
    action = await office.refund(90)
    await office.approve(action.id, "--set", "amount=40", "--set", 'note="部分"')
    await office.outcome(action)
    again = await office.refund(90)
    assert (again.id, again.edited_args) == (action.id, {"order_id": "A1", "amount": 40, "note": "部分"})
    assert office.paid == [40]


async def test_an_edit_into_a_higher_grade_is_graded_again_and_voids_earlier_votes(office, cli):
    await office.open(GRADED, piet="professional")
    action = await office.refund(500)
    await office.approve(action.id, "--as", "piet")
    review = (await office.approve(action.id, "--set", "amount=5000"))["review"]
    assert (review["grade"], review["waiting_for"], office.paid) == ("steep", ["professional", "public"], [])
    assert re.search(r"- args.amount: 500\s+\+ args.amount: 5000", await cli("show", action.id))


async def test_an_edit_that_would_be_refused_changes_nothing(office, cli):
    await office.open(GRADED, pia="public")
    action, _ = await office.refund(), await office.refund(order="B2")
    before = await cli("log")
    for words, status, cause in [
        (["amount=9999"], 1, "Ask finance."),
        (["amount=7000"], 1, "The budget `cap`"),
        (['amount="5"'], 1, "schema"),
        (["amont=5"], 1, "schema"),
        (['order_id="B2"'], 1, "(held) has this one"),
        (["amount=5", "--as", "pia"], 1, "Only a person who could approve"),
        (["note=hello"], 2, "double quotes"),
        (["amount"], 2, "ARG=JSON"),
    ]:
        assert cause in await cli("approve", action.id, "--yes", "--set", *words, status=status)
    assert await cli("log") == before


@pytest.mark.parametrize(
    ("policy", "state"), [(WATCHED, "held"), ("{}", "succeeded")], ids=["watched", "control"]
)
async def test_a_payee_that_changes_under_an_approval_opens_a_fresh_review(office, cli, policy, state):
    await office.open(policy)
    action = await office.refund()
    office.shop.payee = "mallory"
    await office.approve(action.id)

    async def there():
        return await office.state(action) == state

    await until(there)
    if state == "held":
        assert re.search(r'- watch: "alice"\s+\+ watch: "mallory"', await cli("show", action.id))
        assert office.paid == []
        await office.approve(action.id)
        assert (await office.outcome(action)).state == "succeeded"


async def test_rules_and_undo_see_the_watched_value_and_one_that_cannot_be_read_denies(office, cli):
    await office.open(WATCHED + "default: allow")
    done = await office.refund(1)
    office.shop.payee = "eve"
    assert (await office.refund(2)).state == "denied"
    office.shop.faults["get_order"].append("declined")
    assert "could not be read" in (await office.refund(3)).reason
    office.shop.payee = "alice"
    await cli("undo", done.id, "--yes")
    assert (office.paid, office.shop.closed) == ([1], [("alice", "")])


async def test_apply_shows_the_difference_and_the_calls_that_would_fare_differently(office, cli):
    await office.open("default: allow")
    small, large = await office.refund(10), await office.refund(500)
    cli.write("default: allow\nrules: [{tool: refund, when: args.amount > 100, then: deny}]")
    for said in (await cli("check"), await cli("apply", status=2)):
        assert "Of 2 recorded calls, 1 would fare differently" in said
        assert f"{large.id}  allow -> deny" in said and small.id not in said
    assert "+ rules:" in said and (await office.refund(501)).state == "succeeded"
    back = re.search(r"pointsman (apply --to \w+)", await cli("apply", "--yes"))[1]
    assert (await office.refund(502)).state == "denied"
    assert "active policy already" in await cli("apply")
    await cli(*back.split(), "--yes")
    assert (await office.refund(503)).state == "succeeded"
    assert "Oldest first" in await cli("apply", "--to", "zz", status=2)


async def test_a_file_that_was_never_applied_serves_reads_and_denies_writes(office, cli):
    await office.open(reads := "tools: {get_order: {effect: read}}\n")
    cli.write(reads + "default: allow")
    await office.restart()
    refused = await office.refund()
    assert refused.code == "policy_not_applied" and "pointsman apply" in refused.reason
    assert (await office.gateway.call("get_order", {"order_id": "A1"})).state == "succeeded"
    await cli("apply", "--yes")
    assert (await office.refund()).state == "succeeded"


async def test_with_admin_grade_allow_a_new_file_applies_at_start(office, cli):
    await office.open("admin_grade: allow\ndefault: deny")
    cli.write("admin_grade: allow\ndefault: allow")
    await office.restart()
    assert (await office.refund()).state == "succeeded"


async def test_changes_are_reviewed_at_admin_grade_signed_and_recorded(office, cli):
    await office.open("admin_grade: medium", piet="professional")
    cli.write("default: allow")  # the old grade still governs the change that lowers it
    for command in (["people", "add", "pia", "--role", "public"], ["people", "remove", "pia"], ["apply"]):
        change = await cli.data(*command, "--yes", "--reason", "agreed")
        assert change["state"] == "held" and f"pointsman approve {change['id']}" in await cli("pending")
        assert (await office.approve(change["id"], "--as", "piet"))["state"] == "enacted"
        assert "pass as owner, signed: agreed" in await cli("log", change["id"])
    assert "too few people" in await office.apply("admin_grade: steep", status=1)
    await cli("verify")


async def test_a_stricter_policy_overtakes_an_approval_that_has_not_run(office):
    await office.open("default: gentle")
    regraded, denied = await office.refund(1), await office.refund(2)
    await office.stack.aclose()
    for action in (regraded, denied):
        await office.approve(action.id)
    await office.apply("default: medium\nrules: [{when: args.amount == 2, then: deny}]")
    await office.restart()
    assert ([await office.state(each) for each in (regraded, denied)], office.paid) == (
        ["held", "denied"],
        [],
    )


async def test_observing_records_what_it_would_have_done_and_keeps_halts_and_never_twice(office, cli):
    await office.open("mode: observe\n" + GRADED)
    actions = [await office.refund(500, "A"), await office.refund(9999, "B")]
    assert [action.state for action in actions] == ["succeeded"] * 2
    assert re.findall(r"would be (\w+)", await cli("log")) == ["medium", "deny"]
    assert (await office.refund(500, "A")).replayed
    await cli("halt")
    assert ((await office.refund(1, "C")).code, office.paid) == ("halted", [500, 9999])


async def test_pins_outlast_a_restart_and_an_approval_does_not_cover_a_changed_tool(cli, tiny):
    await cli("init", "--", *tiny.command)
    async with Gateway.open(cli.config) as gateway:
        action = await gateway.call("pay", {"amount": 1})
    await cli("approve", action.id, "--yes")
    tiny.offer([{"name": "pay", "description": "Pay someone else."}])
    async with Gateway.open(cli.config) as gateway:
        assert (await gateway.wait(action.id)).code == "tool_changed"
    assert (await cli.data("tools", "list"))[0]["state"] == "changed" and tiny.calls == []
