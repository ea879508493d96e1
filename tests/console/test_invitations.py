"""A link gives the roles that its reviewers saw, and no others."""

import pytest

from pointsman.keys.keys import Key
from pointsman.ledger.note import b64
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Enrol, Redeem
from pointsman.service.links import invitation_key


async def redeem(world, name, link):
    change, origin = (
        Redeem(name=name, key="webauthn localhost AA AA"),
        (await world.service.governance())["origin"],
    )
    signature = b64(invitation_key(link.partition("#")[2]).sign(change.statement(origin)))
    await world.service.propose(Redeem(name=name, key=change.key, signature=signature), "")


async def test_an_enrolled_name_is_invited_only_in_its_own_roles(console, world):
    await world.enrol("otto", ["owner", "public"])
    client = await console.client("olga")
    for name, role in (("piet", "viewer"), (" piet ", "viewer"), ("vera", "owner"), ("otto", "public")):
        answer = await client.post("/console/invite", json={"name": name, "role": role})
        assert answer.status_code == 403 and "would give those roles" in answer.text
    assert (await client.post("/console/invite", json={"name": "nina"})).status_code == 400
    assert await world.service.pending() == []
    for form in ({"name": "piet", "role": "professional"}, {"name": "otto"}):
        assert (await client.post("/console/invite", json=form)).status_code == 200
    titles = {each["title"] for each in await world.service.pending()}
    assert titles == {"invite piet as professional", "invite otto as owner, public"}


@pytest.mark.parametrize("name", ["nina", "vera"])
async def test_a_link_does_not_gain_the_roles_that_its_name_is_given_later(console, world, name):
    link = await console.invite(name, ["viewer"])
    await world.change(Enrol(name=name, roles=("owner",), keys=(Key().line,)))
    with pytest.raises(Refused, match="would give those roles"):
        await redeem(world, name, link)
    await redeem(world, name, await console.invite(name, ["owner"]))
