"""Against the database's administrator, who can change any row and does not have the ledger's key."""

import asyncio
import shutil

import pytest

from pointsman.audit import checkpoints, erasure
from pointsman.audit.keyring import Memory
from pointsman.audit.live_store import verify_store
from pointsman.rules.errors import LedgerFault, Refused
from pointsman.rules.governance import Erase, Retain
from tests.support.project import Project
from tests.support.world import until
from tests.verify import ledgers
from tests.verify.forger import check, checkpoint_of, failed, proof_of, trust_of
from tests.verify.ledgers import BUDGET, POLICY


async def tamper(world, *statements):
    store = world.service.runtime.store
    await store.database.transact(lambda db, _: [db.rows(each) for each in statements], store.tenant)


async def test_each_table_is_compared_with_the_ledger(world):
    await world.open(POLICY + BUDGET)
    await world.refund(100)
    await world.refund(10, "A2", key="k")
    await checkpoint_of(world)
    await world.stop()
    store = world.service.runtime.store
    assert (await verify_store(store)).failures() == []
    for table, statement, fails in (
        ("subjects", "UPDATE subjects SET body = replace(body, 'succeeded', 'failed')", "store"),
        ("subjects", "UPDATE subjects SET waiting = 1", "store"),
        ("subjects", "DELETE FROM subjects WHERE kind = 'a'", "store"),
        ("subject_keys", "DELETE FROM subject_keys", "store"),
        ("charges", "UPDATE charges SET amount = '1'", "store"),
        ("tallies", "UPDATE tallies SET total = '0'", "store"),
        ("nodes", f"UPDATE nodes SET hash = '{'0' * 64}'", "store"),
        ("entries", "UPDATE entries SET sealed = NULL", "store"),
        ("entries", "UPDATE entries SET sealed = '{' WHERE sealed IS NOT NULL", "store"),
        ("entries", "UPDATE entries SET time = 1", "store"),
        ("entries", """UPDATE entries SET sealed = replace(sealed, '"A2"', '"A3"')""", "values"),
        ("entries", """UPDATE entries SET entry = replace(entry, '"A2"', '"A3"')""", "inclusion"),
        (
            "entries",
            "DELETE FROM entries WHERE position = (SELECT max(position) - 1 FROM entries)",
            "complete",
        ),
    ):
        await tamper(world, f"CREATE TABLE untampered AS SELECT * FROM {table}", statement)
        assert fails in failed(await verify_store(store)), statement
        await tamper(
            world,
            f"DELETE FROM {table}",
            f"INSERT INTO {table} SELECT * FROM untampered",
            "DROP TABLE untampered",
        )
    assert (await verify_store(store)).failures() == []


ALTER = "UPDATE entries SET entry = replace(entry, '\"A1\"', '\"Z9\"')"
RESTORE = "UPDATE entries SET entry = replace(entry, '\"Z9\"', '\"A1\"')"


async def busy(world):
    await world.open(POLICY)
    for number in range(1, 13):
        await world.refund(10, f"A{number}")
    await checkpoint_of(world)


@pytest.mark.parametrize(
    "also", [[], ["DELETE FROM checkpoints"], ["DELETE FROM checkpoints", "DELETE FROM nodes"]]
)
async def test_an_altered_ledger_stops_writes_at_start_until_it_is_restored(world, also):
    await busy(world)
    await world.stop()
    await tamper(world, ALTER, *also)
    await world.start()
    with pytest.raises(LedgerFault, match="Nothing is written until the store is restored"):
        await world.refund(10, "B1")
    assert len(world.shop.refunds) == 12
    await tamper(world, RESTORE)
    await until(lambda: world.gateway._runtime.store.fault is None)
    assert (await world.refund(10, "B1")).state == "succeeded"
    assert check(await proof_of(world), await trust_of(world)).failures() == []


async def test_a_running_gateway_finds_an_old_altered_entry_at_a_checkpoint(world, monkeypatch):
    monkeypatch.setattr(checkpoints, "_REHASHED_EACH_TIME", 16)
    await busy(world)
    await tamper(world, ALTER)
    with pytest.raises(LedgerFault, match="altered after it was signed"):
        for number in range(20):
            await world.refund(10, f"B{number}")
            await world.gateway._runtime.engine.checkpoints.sign()
    with pytest.raises(LedgerFault):
        await world.refund(10, "C1")
    assert "inclusion" in failed(check(await proof_of(world), await trust_of(world)))


async def test_a_rollback_halts_the_store(world):
    await world.open(POLICY)
    await checkpoint_of(world)
    tables = ("entries", "subjects", "subject_keys", "nodes", "checkpoints")
    await tamper(world, *(f"CREATE TABLE old_{table} AS SELECT * FROM {table}" for table in tables))
    await world.refund()
    await world.stop()
    for table in tables:
        await tamper(world, f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM old_{table}")
    await world.start()
    assert ((await world.refund()).code, len(world.shop.refunds)) == ("halted", 1)
    await asyncio.to_thread(Project(world.path.parent).run, "verify")


async def stored_text(world):
    rows = await world.service.runtime.store.read(
        lambda tx: tx.query("SELECT entry, sealed FROM entries WHERE tenant = ?")
    )
    return str(rows)


async def test_erasure_leaves_old_proofs_and_the_ledger_good(world):
    await world.open(POLICY)
    store = world.service.runtime.store
    done, held = [await world.refund(n, f"A{n}", {"note": f"private-{n}"}, key=str(n)) for n in (10, 500)]
    task, trust = await ledgers.planned(world), await trust_of(world)
    old = await proof_of(world, done.id)
    with pytest.raises(Refused, match="not settled"):
        await store.write(lambda tx: erasure.erase(tx, [done.id, held.id], ""))
    assert "private-10" in await stored_text(world)
    chosen = await store.read(
        lambda tx: [each.id for each in erasure.with_what_repeats_it(tx, tx.task(task))]
    )
    await world.change(Erase(subjects=(done.id, *chosen)))
    assert [(await world.show(each))["erased"] for each in (done.id, *chosen)] == [True] * 4
    text = await stored_text(world)
    assert ("private-10" in text, '"T7"' in text, "private-500" in text) == (False, False, True)
    for proof in (old, await proof_of(world, done.id), await proof_of(world, task), await proof_of(world)):
        assert check(proof, trust).failures() == []
    assert (await verify_store(store)).failures() == []
    assert (await world.show(task))["verdict"] == "resolved"
    assert (await world.refund(10, "A10", {"note": "private-10"}, key="10")).id == done.id


async def test_values_are_erased_after_the_retention_period(world):
    await world.open(POLICY + "ledger: {erase_after: 200ms}")
    await world.change(Retain(age=200))
    await world.refund(500, "A1", {"note": "still-needed"})
    await world.refund(10, "A2", {"note": "personal"})

    async def gone():
        return "personal" not in await stored_text(world)

    await until(gone)
    assert "still-needed" in await stored_text(world)
    assert (await verify_store(world.service.runtime.store)).failures() == []


def test_only_the_loss_of_the_same_store_stops_writes(project, tmp_path):
    (project.folder / "tools.py").write_text("def note(text: str): return text")
    project.write(settings := "upstreams: {own: {python: tools.py}}\n")
    project.run("check")  # on a stand-in, as there is no store yet
    project.run("checkpoint")
    project.write(f"{settings}store: other.db")
    project.run("checkpoint")
    copy = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    copy.run("checkpoint")
    copy.write(f"{settings}store: {copy.folder}/./other.db")
    for path in copy.folder.glob("other.db*"):
        path.unlink()
    assert "is missing or empty" in copy.run("checkpoint", status=1).stderr


def test_a_new_password_does_not_forget_a_checkpoint(tmp_path):
    urls = (
        "postgresql://a:old@db/one",
        "postgres://a:new@db/one?sslmode=require",
        "postgresql://a:old@db/two",
    )
    old, new, other = (Memory(tmp_path, url, "default").path for url in urls)
    assert old == new != other
