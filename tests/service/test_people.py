"""What a person may do is decided in the service, whichever way they came in."""

import pytest
from msgspec.structs import replace

from pointsman.ledger.entries import Halted
from pointsman.rules.errors import PointsmanError, Refused
from pointsman.rules.governance import Activate, Revoke
from pointsman.service.people import PersonService
from tests.support.world import TEAM


def signed_in(world, name, roles=None):
    person = world.service.runtime.store.governance.people[name]
    return PersonService(world.service.runtime, replace(person, roles=roles or person.roles))


async def refusal(asked):
    try:
        await asked
    except PointsmanError as error:
        return error.code


async def test_a_viewer_reads_and_does_nothing_else(world):
    await world.open("default: gentle", TEAM | {"vera": ["viewer"]})
    held, task = (await world.refund()).id, (await world.service.open_task("Mend it", "olga", "gentle"))["id"]
    vera, olga, size = signed_in(world, "vera"), signed_in(world, "olga"), len(await world.log())
    deeds = [
        lambda service: service.show(held, reveal=True),
        lambda service: service.preview_edit(held, {"amount": 1}),
        lambda service: service.preview_change(Revoke(name="pia")),
        lambda service: service.propose(Revoke(name="pia")),
        lambda service: service.look(held),
        lambda service: service.undo(held),
        lambda service: service.replay({"default": "allow"}),
        lambda service: service.open_task("Paint it", "", "gentle"),
        lambda service: service.submit(task, {"a": "0" * 64}),
        lambda service: service.seal(task, "note", 1),
        lambda service: service.halt(Halted(scope="all", by="")),
    ]
    assert (await vera.show(held))["id"] == held
    assert {await refusal(do(vera)) for do in deeds} == {"forbidden"}
    assert len(await world.log()) == size
    assert "forbidden" not in [await refusal(do(olga)) for do in deeds]


async def test_a_person_acts_only_in_their_own_name(world):
    await world.open("default: gentle")
    piet, change = signed_in(world, "piet"), Revoke(name="pia")
    assert await refusal(piet.propose(change, "olga")) == "forbidden"
    assert await refusal(piet.halt(Halted(scope="all", by="olga"))) == "forbidden"
    assert (await piet.propose(change))["by"] == "piet"


async def test_only_the_voters_own_sign_in_attests_a_vote(world):
    await world.open("default: gentle")
    review = (await world.show((await world.refund()).id))["review"]
    vote = replace(world.signed(review, "otto", role="owner"), signature="")
    for service in (world.service, signed_in(world, "olga"), signed_in(world, "otto", ("professional",))):
        with pytest.raises(Refused):
            await service.vote(vote)
    assert (await signed_in(world, "otto").vote(vote))["state"] != "held"


async def test_only_the_operator_makes_a_change_that_has_no_review(world):
    await world.open("default: gentle\nadmin_grade: allow")
    change = Activate(policy={"default": "allow"}, replaces=(await world.service.governance())["policy"])
    assert await refusal(signed_in(world, "olga").propose(change)) == "forbidden"
    assert (await world.service.propose(change))["state"] == "enacted"
