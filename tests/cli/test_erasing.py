"""Erasing values is a reviewed change."""

import pytest

from pointsman.audit.erasure import erase_older
from pointsman.rules.errors import Refused

TWO_PEOPLE = "default: allow\nadmin_grade: medium\ntools: {refund: {resource: args.order_id}}"


def stored(cli):
    return b"".join(path.read_bytes() for path in cli.folder.glob(".pointsman/store.db*"))


async def with_two_people(office, more=""):
    await office.open(TWO_PEOPLE + more, piet="professional")
    return await office.refund(args={"note": "personal"})


async def test_a_lone_owner_erases_in_one_command(office, cli):
    await office.open("default: allow")
    action, kept = [await office.refund(order=note, args={"note": note}) for note in ("personal", "other")]
    await office.stack.aclose()
    assert (await cli.data("erase", action.id, action.id, "--yes"))["erased"] == [action.id]
    assert (b"personal" in stored(cli), b"other" in stored(cli)) == (False, True)
    assert "nothing to erase" in await cli("erase", action.id, "--yes")
    assert (await cli.data("erase", "--before", "2999-01-01", "--yes"))["erased"] == [kept.id]
    await cli("verify")


@pytest.mark.parametrize("words", [["ID"], ["--resource", "A*"], ["--before", "0s"]], ids=lambda w: w[0])
async def test_nothing_is_erased_until_the_review_passes(office, cli, words):
    action = await with_two_people(office)
    asked = await cli.data("erase", *(action.id if word == "ID" else word for word in words), "--yes")
    later = await office.refund(order="A2", args={"note": "later"})
    assert (asked["state"], asked["erased"], b"personal" in stored(cli)) == ("held", [], True)
    await office.stack.aclose()
    await office.approve(asked["id"], "--as", "piet")
    assert b"personal" not in stored(cli) and not (await cli.data("show", later.id))["erased"]
    await cli("verify")


async def test_a_person_with_no_part_in_the_review_erases_nothing(office, cli):
    await office.open("default: allow", pia="public", vera="viewer")
    action = await office.refund()
    for name in ("pia", "vera"):
        await cli("erase", action.id, "--as", name, "--yes", status=1)
    assert not (await cli.data("show", action.id))["erased"]


async def test_an_age_in_the_file_erases_only_once_it_is_signed(office, cli, later):
    action = await with_two_people(office, "\nledger: {erase_after: 1h}")
    store = office.gateway._runtime.store
    asked = await cli.data("erase", "--by-age", "--yes")
    with pytest.raises(Refused, match="erase --by-age"):
        await erase_older(store, 3_600_000, "Too old.")
    await office.approve(asked["id"], "--as", "piet")
    with pytest.raises(Refused, match="erase --by-age"):
        await erase_older(store, 1, "Someone has edited the file.")
    assert not (await cli.data("show", action.id))["erased"]
    later(3700)
    await erase_older(store, 3_600_000, "Too old.")
    assert (await cli.data("show", action.id))["erased"]
    await cli("verify")


async def test_a_customer_goes_whichever_tool_named_them(office, cli):
    await office.open(
        "default: allow\nrules: [{tool: close_ticket, when: args.ticket == 'T9', then: gentle}]\n"
        "tools: {refund: {resource: args.order_id}}"
    )

    async def close(ticket, about):
        return (await office.gateway.call("close_ticket", {"ticket": ticket, "refund_id": about})).id

    hers = [(await office.refund(order="ana@example.com")).id, await close("T1", "Wrote to Ana@example.com.")]
    waiting = await close("T9", "ana@example.com")
    others = [await close("T2", "diana@example.com"), await close("T3", "ana@example.com.au")]
    done = await cli.data("erase", "--resource", "ana@example.com", "--yes")
    assert (done["erased"], done["left"]) == (hers, [waiting])
    assert [(await cli.data("show", each))["erased"] for each in others] == [False, False]
    await cli("verify")


async def test_a_number_is_a_resource_only_where_it_is_an_id(office, cli):
    await office.open("default: allow\ntools: {refund: {resource: args.order_id}}")
    named = await office.gateway.call("close_ticket", {"ticket": "T1", "refund_id": "42"})
    await office.refund(amount=42, args={"note": "42 in all"})
    assert (await cli.data("erase", "--resource", "42", "--yes"))["erased"] == [named.id]
