"""Proofs that the real engine writes."""

import asyncio
from functools import cache

import pytest

from pointsman.rules.errors import BadInput
from tests.verify import ledgers
from tests.verify.forger import Forger, check, checkpoint_of, failed, proof_of, trust_of, unestablished
from tests.verify.ledgers import POLICY, approved, opened

honest = cache(lambda: asyncio.run(ledgers.honest()))


def test_the_engines_proofs_of_every_outcome_verify():
    reports = {name: given.check() for name, given in honest().items()}
    assert {name: report.failures() for name, report in reports.items() if not report.ok} == {}
    outside = {"witnesses", "outcomes"}
    assert unestablished(reports["ledger, disclosing all"]) == outside
    assert unestablished(reports["ledger, disclosing none"]) == outside | {
        "rulings",
        "once",
        "plans",
        "authority",
    }
    assert unestablished(reports["plan, disclosing all"]) == outside | {"complete", "halts", "once"}
    assert reports["a receipt"].status("authority") == "not_established"
    for state in ("denied", "held", "rejected", "failed", "unknown_manual"):
        assert reports[f"{state}, disclosing all"].subject["state"] == state


async def test_an_older_trust_file_leaves_what_its_people_signed_for_unestablished():
    async with opened() as world:
        trust = await trust_of(world)
        await world.enrol("piet", ["professional"])
        await world.apply(POLICY + "review_deadline: 2h")
        report = check(await proof_of(world, await approved(world)), trust)
    assert report.ok
    assert report.status("people") == report.status("policies") == "not_established"


async def test_an_excerpt_shows_a_fork_by_its_own_paths_or_by_a_consistency_path():
    async with opened() as world:
        checkpoints = []
        for order in range(12):
            await world.refund(10, str(order))
            checkpoints.append(await checkpoint_of(world))
        action, trust = await approved(world), await trust_of(world)
        forger, far = await Forger.of(world), checkpoints[2]
        bare, extending = await proof_of(world, action), await proof_of(world, action, extending=[far])
    assert check(bare, trust, checkpoints[-1:]).status("history") == "passed"
    assert check(bare, trust, [far]).status("history") == "not_established"
    assert check(extending, trust, [far]).status("history") == "passed"
    for proof, real in ((bare, checkpoints[-1]), (extending, far)):
        fork = real.sign(real.origin, real.size, bytes(32), forger.key)
        assert failed(check(proof, trust, [fork])) == {"history"}


async def test_a_proof_discloses_only_what_was_chosen_and_never_a_secret():
    async with opened(POLICY.replace("    disclose:", "    secrets: [number]\n    disclose:")) as world:
        action = await world.refund(10, args={"note": "my-note", "card": {"number": "4242424242"}})
        await world.gateway.call("close_ticket", {"ticket": "my-ticket"})
        trust = await trust_of(world)
        for subject, choice, shown in (
            (None, "all", {"my-note", "my-ticket", "paid to"}),
            (None, "none", set()),
            (None, "args", {"my-note", "my-ticket"}),
            (None, "close_*:all", {"my-ticket"}),
            (None, "refund:args", {"my-note"}),
            (action.id, "all", {"my-note", "paid to"}),
        ):
            proof = await proof_of(world, subject, [choice])
            texts = {"my-note", "my-ticket", "paid to", "4242424242"}
            assert {text for text in texts if text.encode() in proof} == shown, choice
            assert check(proof, trust).failures() == []
        with pytest.raises(BadInput, match="Did you mean `args`"):
            await proof_of(world, None, ["arg"])
