"""What a rule or a budget can say: reviewers, the time, facts, the end user, and asking."""

from tests.support.shop import CONTRACTS
from tests.verify.forger import check, proof_of, trust_of

TWO = "  - {tool: refund, when: args.amount > 100, then: gentle, reviewers: [professional, professional]}\n"
NAMED = f"{CONTRACTS}default: allow\nrules:\n{TWO}"


async def verified(world):
    for disclose in (("all",), ()):
        report = check(await proof_of(world, disclose=disclose), await trust_of(world))
        assert report.ok, report.failures()


async def roles(world, subject):
    return sorted((await world.show(subject))["review"]["roles"])


async def test_named_reviewers_replace_the_grades_and_every_rule_counts(world):
    await world.open(NAMED + "  - {tool: refund, when: args.amount > 900, then: gentle}\n")
    held = await world.refund(1000)
    assert await roles(world, held.id) == ["owner", "professional", "professional"]
    await world.edit(held.id, {"amount": 500}, "piet")
    assert await roles(world, held.id) == ["professional", "professional"]
    assert not world.shop.refunds
    await world.approve(held.id, "otto")
    await world.reaches(held.id, "succeeded")
    await verified(world)


async def test_a_rule_that_observes_decides_nothing_while_the_rest_do(world):
    await world.open(NAMED + "  - {tool: refund, when: args.amount > 50, then: deny, mode: observe}\n")
    views = [await world.show((await world.refund(amount)).id) for amount in (10, 60, 500)]
    assert [(view["state"], view.get("observed")) for view in views] == [
        ("succeeded", None),
        ("succeeded", "deny"),
        ("held", "deny"),
    ]
    await verified(world)
