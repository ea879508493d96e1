"""Proofs from a real ledger with a pack and two rewinds."""

import io

import pytest

from pointsman.engine import rewind
from pointsman.ledger.proof import encode_line
from pointsman.verify.proofs import Verifier
from pointsman.verify.query import Query, Question
from tests.support.packed import Workshop
from tests.verify.forger import Given, check, proof_of, trust_of
from tests.verify.test_page import disagreements, page  # noqa: F401

POLICY = """
tools: {edit_file: {timeout: 20s}}
rules:
  - {tool: [write_file, edit_file], when: action.undoable, then: allow}
  - {tool: "pointsman:restore", then: medium}
"""


@pytest.fixture
def store_location():
    return ".pointsman/store.db"


@pytest.fixture
async def ids(world, tmp_path):
    """Each rewind, what it undid, and one file's write that a person has since overwritten."""
    shop, made = await Workshop(world, tmp_path / "work").open(POLICY), {}

    async def rewound(meanwhile=lambda: None):
        change = rewind.change_for(await shop.foresee())
        meanwhile()
        proposal = await world.change(change, "olga", "piet")
        return proposal["id"], await shop.rewound(proposal["id"])

    await shop.call("create_directory", path="a")
    made["earlier rewind"], _ = await rewound()
    made["left"] = (await shop.call("write_file", path="mine.txt", content="one")).id
    made["sibling"] = (await shop.call("write_file", path="b.txt", content="one")).id
    edit = await shop.call("edit_file", path="b.txt", edits=[{"oldText": "one", "newText": "two"}])
    await world.halt()
    made["rewind"], steps = await rewound(lambda: (shop.folder / "mine.txt").write_text("mine"))
    return made | {"original": edit.id, "undo": steps[0].undo.id}


async def test_a_proof_shows_each_undo_with_its_original_and_the_rewinds_approvers(world, ids):
    trust = await trust_of(world)
    for name in ("undo", "original", "rewind"):
        report = check(proof := await proof_of(world, ids[name]), trust)
        assert report.failures() == []
        assert {report.status(each) for each in ("governance", "rulings", "authority", "plans")} == {"passed"}
        undo = report.subject["undos"][0]
        assert [undo[key] for key in ("id", "original", "rewind")] == [
            ids[key] for key in ("undo", "original", "rewind")
        ]
        assert (undo["original_tool"], [vote["person"] for vote in undo["votes"]]) == (
            "files/edit_file",
            ["olga", "piet"],
        )
        about = {each: proof.count(f'\\"subject\\":\\"{ids[each]}'.encode()) for each in ids}
        assert (about["earlier rewind"], about["sibling"] > 0) == (1, name == "rewind")
    assert [undo["state"] for undo in report.subject["undos"]] == ["succeeded", "succeeded", "denied"]
    assert report.subject["left"] == [ids["left"]]

    with Verifier(trust) as verifier:
        query = Query(Question(tools=["pointsman:restore"]), verifier.case)
        verifier.observer = query.observe
        verifier.read(io.BytesIO(await proof_of(world)))
        row = next(row for row in query.rows() if row["id"] == ids["undo"])
    approvers = f"olga (owner, signed); piet (professional, signed), for the rewind {ids['rewind']}"
    assert (row["undoes"], row["approvers"]) == (ids["original"], approvers)


@pytest.mark.integration
async def test_both_verifiers_agree_on_it(world, ids, page):  # noqa: F811
    from playwright.async_api import expect

    trust = await trust_of(world)
    for subject in (None, *ids.values()):
        for disclose in ("none", "all"):
            given = Given(await proof_of(world, subject, [disclose]), trust)
            assert given.check().failures() == []
            assert await disagreements(page, given) == [], (subject, disclose)
    files = {"proof.jsonl": given.proof, "trust.json": encode_line(trust)}
    await page.set_input_files(
        "#files", [{"name": name, "mimeType": "text/plain", "buffer": text} for name, text in files.items()]
    )
    for told in (f"to undo {ids['original']} under the rewind {ids['rewind']}", "piet votes pass"):
        await expect(page.locator("#timeline")).to_contain_text(told)
