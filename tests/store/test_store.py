"""One suite for both stores."""

import asyncio
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import AsyncExitStack, closing
from decimal import Decimal
from functools import partial
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointsman.config.load import load_config
from pointsman.engine.records import owe
from pointsman.keys.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger import merkle
from pointsman.rules.errors import BadInput, LedgerFault, NotFound, Refused
from pointsman.service.runtime import open_database
from pointsman.store import schema
from pointsman.store.store import Store
from pointsman.store.tallies import Share
from tests.support.world import until

sqlite_only = pytest.mark.parametrize("store_location", [".pointsman/store.db"], ids=["sqlite"])


@pytest.fixture
async def opened(tmp_path, store_location):
    """Each call is another connection."""
    (path := tmp_path / "pointsman.yaml").write_text(f"store: {store_location}\ndefault: allow")

    async def open_store(tenant="default"):
        database = open_database(load_config(path))
        stack.push_async_callback(database.close)
        return await Store.open(database, Key, tenant)

    async with AsyncExitStack() as stack:
        yield open_store


def note(text):
    return lambda tx: tx.append(e.Halted(scope="all", by="olga", reason=text))


async def notes(store):
    return [e.decode(text).reason for _, text, _ in await store.read(lambda tx: tx.entries(1, tx.size))]


def sql(store, statement):
    lock = None if statement.startswith("SELECT") else "default"
    return store.database.transact(lambda connection, _: connection.rows(statement), lock)


def count_commits(store):
    """The sizes of the ledger after each commit that added to it."""
    sizes, transact = [], store.database.transact

    async def counting(work, lock):
        before, result = store.size, await transact(work, lock)
        if lock is not None and result.size > before:
            sizes.append(result.size - before)
        return result

    store.database.transact, store.database.write_at_once = counting, lambda _: None
    return sizes


async def test_writes_that_arrive_together_share_one_commit_in_their_order(opened):
    commits = count_commits(store := await opened())
    await asyncio.gather(*(store.write(note(str(n))) for n in range(50)))
    assert (commits, await notes(await opened())) == ([50], [str(n) for n in range(50)])


@sqlite_only
async def test_a_lone_write_waits_for_no_company_and_a_crowd_shares_a_commit_again(opened):
    store = await opened()
    await store.write(note("the first"))
    writes = [store.write(note(str(n))) for n in range(3)]
    assert [write.done() for write in writes] == [True, False, False]
    await asyncio.gather(*writes)
    writes = [store.write(note(str(n))) for n in range(3, 6)]
    assert not any(write.done() for write in writes)
    await asyncio.gather(*writes)
    assert await notes(await opened()) == ["the first", *"012345"]


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    "how", ["refuses at once", "refuses after a change", "has a bug", "breaks a constraint"]
)
async def test_a_failing_write_leaves_no_trace_and_spares_its_batch(opened, how, alone):
    store, hooks = await opened(), []

    def hooked(text):
        return lambda tx: (note(text)(tx), tx.after_commit.append(lambda: hooks.append(text)))

    def failing(tx):
        if how != "refuses at once":
            hooked("spoiled")(tx)
        if how == "breaks a constraint":
            tx.query("INSERT INTO tenants VALUES (?, 'again')")
        raise ZeroDivisionError if how == "has a bug" else Refused("No.")

    writes = []
    for work in (hooked("a"), failing, hooked("b")):
        writes.append(store.write(work))
        if alone:
            await asyncio.wait(writes)
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [isinstance(outcome, Exception) for outcome in outcomes] == [False, True, False]
    assert (
        await notes(store) == hooks == [halt.reason for halt in store.governance.halts.values()] == ["a", "b"]
    )


async def test_a_write_that_refuses_after_a_statement_of_its_own_leaves_no_trace(opened):
    def failing(tx):
        tx.query("INSERT INTO presence VALUES (?, 'agent', 1)")
        raise Refused("No.")

    store = await opened()
    with pytest.raises(Refused):
        await store.write(failing)
    assert await sql(store, "SELECT * FROM presence") == []


async def test_a_write_is_made_although_its_caller_stops_waiting(opened):
    store = await opened()
    store.write(note("kept")).cancel()
    await store.idle()
    assert await notes(store) == ["kept"]


SPENDER = """
import asyncio, sys
from pointsman import Gateway

async def main():
    async with Gateway.open(sys.argv[1]) as gateway:
        @gateway.tool
        async def pay(n: int):
            print(n, flush=True)

        print("ready", flush=True)
        sys.stdin.readline()
        for start in range(0, 60, 3):
            numbers = range(start, start + 3)
            await asyncio.gather(*(gateway.call("pay", {"n": n}, key=str(n)) for n in numbers))

asyncio.run(main())
"""


def test_processes_that_make_and_share_a_store_keep_keys_and_budgets_exact(tmp_path, store_location):
    budgets = "budgets: [{name: payments, limit: 45, window: 1h}]"
    (path := tmp_path / "pointsman.yaml").write_text(f"store: {store_location}\ndefault: allow\n{budgets}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", SPENDER, path], **pipes) for _ in range(3)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        process.stdin.close()
    paid = []
    for process in processes:
        with process.stdout as lines:
            paid += map(int, lines)
    assert ([process.wait() for process in processes], sorted(paid)) == ([0] * 3, list(range(45)))


async def test_a_migration_step_runs_once_and_keeps_what_is_there(opened, monkeypatch):
    await (await opened()).write(note("before"))
    version = len(schema.MIGRATIONS)
    steps = ["CREATE TABLE later (n INTEGER)", "INSERT INTO later VALUES (1)"]
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, steps])
    store, _ = await asyncio.gather(opened(), opened())
    assert await sql(store, "SELECT max(version) FROM pointsman_format") == [(version + 1,)]
    assert (await sql(store, "SELECT n FROM later"), await notes(store)) == ([(1,)], ["before"])


async def test_a_migration_step_that_fails_changes_nothing(opened, monkeypatch):
    store = await opened()
    with monkeypatch.context() as patched:
        patched.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["DROP TABLE entries", "nonsense"]])
        with pytest.raises(Exception, match="nonsense"):
            await opened()
    assert (await opened()).size == store.size == 1


async def test_a_newer_store_is_refused_untouched(opened, tmp_path):
    store = await opened()
    await sql(store, "INSERT INTO pointsman_format VALUES (99)")
    await store.database.purge()
    before = [path.read_bytes() for path in tmp_path.glob(".pointsman/store.db")]
    with pytest.raises(BadInput, match=r"format 99, from a newer release.*Upgrade"):
        await opened("another")
    assert before == [path.read_bytes() for path in tmp_path.glob(".pointsman/store.db")]
    assert await sql(store, "SELECT tenant FROM tenants") == [("default",)]


async def test_tenants_share_nothing(opened):
    one, other = await opened("one"), await opened("other")

    def fill(tx):
        note("mine")(tx)
        tx.tallies.change("bucket", 1, Share(), Share(Decimal(5)))
        opening = e.TaskOpened(subject=tx.new_id("t"), title="T", grade="gentle", staged=True, keys=("k",))
        return tx.append(opening).id

    def seen(tx):
        found = len(tx.find("k")), len(tx.select("kind = 't'")), tx.tallies.total("bucket", 0, remember=False)
        return (*found, len(tx.governance.halts), tx.size), tx.keyed("the same"), tx.governance.origin

    task = await one.write(fill)
    mine, theirs = await one.read(seen), await other.read(seen)
    assert (mine[0], theirs[0]) == ((1, 1, 5, 1, 3), (0, 0, 0, 0, 1))
    assert mine[1] != theirs[1] and mine[2] != theirs[2]
    with pytest.raises(NotFound):
        await other.read(lambda tx: tx.subject(task))


async def test_the_ledgers_time_waits_for_a_clock_that_has_slipped_a_little(opened):
    store = await opened()
    await sql(store, "UPDATE entries SET time = time + 4000")
    await store.write(note("later"))
    (first,), (second,) = await sql(store, "SELECT time FROM entries ORDER BY position")
    assert second == first


async def test_a_store_that_loses_entries_under_a_live_process_is_not_used(opened):
    store = await opened()
    await store.write(note("lost in a failover"))
    await sql(store, "DELETE FROM entries WHERE position = 1")
    with pytest.raises(LedgerFault, match="lost its entries from K1 on"):
        await store.write(note("more"))


async def test_a_tally_is_the_sum_over_its_window_whatever_the_order_of_events(opened):
    rng, shares, store = Random(1), {}, await opened()

    def check(start, tx):
        for now in range(start, start + 6):
            subject = rng.randrange(30)
            before = shares.get(subject, Share())
            if rng.random() < 0.2:
                assert tx.tallies.share("bucket", subject) == (before if before.amount else Share())
            shares[subject] = Share(Decimal(rng.randrange(4)) / 10, rng.choice((None, now, now)))
            tx.tallies.change("bucket", subject, before, shares[subject])
            since = rng.choice((now, now - 5, start - 5, start - 5, now - 40))
            expected = sum(
                amount for amount, settled in shares.values() if settled is None or settled > since
            )
            assert tx.tallies.total("bucket", since, remember=rng.random() < 0.8) == expected

    for start in range(100, 700, 6):
        await store.write(partial(check, start))


async def test_a_lone_action_takes_two_commits(world):
    await world.open("default: allow\nbudgets: [{name: refunds, limit: 9, window: 1h}]")
    commits = count_commits(world.gateway._runtime.ctx.store)
    await world.refund()
    assert commits == [2, 1]  # the request with its intent, and then the outcome


SYNCER = """
import asyncio, os
from pointsman import Gateway

async def main():
    async with Gateway.open() as gateway:
        @gateway.tool
        async def pay(n: int):
            os.write(1, b"effect")

        await gateway.call("pay", {"n": 0})
        for n in range(1, 6):
            os.write(1, b"asked")
            await gateway.call("pay", {"n": n})
            os.write(1, b"answered")

asyncio.run(main())
"""


def test_one_fsync_comes_before_the_effect_and_one_before_the_answer(tmp_path):
    if not shutil.which("strace") or subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("strace cannot be used here")
    (tmp_path / "pointsman.yaml").write_text("default: allow")
    command = ["strace", "-e", "trace=fsync,fdatasync,write", sys.executable, "-c", SYNCER]
    trace = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    words = ("sync(", "asked", "effect", "answered")
    events = " ".join(word for line in trace.splitlines() for word in words if word in line)
    assert events.count("asked sync( effect sync( answered") >= 3  # a checkpoint may fall among the others


@sqlite_only
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")
async def test_every_file_is_private_whatever_the_umask(world, tmp_path):
    earlier = os.umask(0)
    try:
        await world.open("default: allow")
        await world.refund()
    finally:
        os.umask(earlier)
    paths = [tmp_path / ".pointsman", *(tmp_path / ".pointsman").rglob("*")]
    assert {"store.db", "store.db-wal", "log.key"} <= {path.name for path in paths}
    assert [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@sqlite_only
async def test_a_file_that_is_no_database_is_refused_untouched(opened, tmp_path):
    (tmp_path / ".pointsman").mkdir()
    (path := tmp_path / ".pointsman/store.db").write_text("shopping list\n" * 100)
    with pytest.raises(BadInput, match="is not a Pointsman store"):
        await opened()
    assert path.read_text() == "shopping list\n" * 100


@sqlite_only
async def test_another_programs_database_is_refused_untouched(opened, tmp_path):
    (tmp_path / ".pointsman").mkdir()
    with closing(sqlite3.connect(path := tmp_path / ".pointsman/store.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(BadInput, match="is not a Pointsman store"):
        await opened()
    assert path.read_bytes() == before


@sqlite_only
async def test_a_process_hears_of_anothers_write_and_of_nothing_else(opened):
    writer, hearer = await opened(), await opened()
    await hearer.changes(60, 0.001)  # the first asking knows nothing to compare with
    heard = asyncio.ensure_future(hearer.changes(600, 0.001))
    await asyncio.sleep(0.05)
    assert not heard.done()
    await writer.write(note("news"))
    await heard


@given(st.lists(st.integers(0, 40), max_size=6))
def test_a_tree_that_grows_by_many_leaves_is_the_one_that_grows_by_each(counts):
    by_each, by_many, singly, together = merkle.Frontier(), merkle.Frontier(), set(), set()

    def note_all(height, first, nodes):
        together.update((height, position, node) for position, node in enumerate(nodes, first))

    for count in counts:
        leaves = [merkle.leaf_hash(b"%d" % (by_each.size + n)) for n in range(count)]
        for leaf in leaves:
            by_each.add(leaf, lambda *node: singly.add(node))
        by_many.extend(leaves, note_all)
        assert (by_many.size, by_many.root(), together) == (by_each.size, by_each.root(), singly)


async def test_an_altered_governing_entry_is_named_with_the_way_out(opened):
    await (store := await opened()).write(note("first"))
    await sql(store, "UPDATE entries SET entry = '{' WHERE position = 1")
    with pytest.raises(LedgerFault, match=r"altered at K1: .*store restore"):
        await opened()


@sqlite_only
@pytest.mark.parametrize(("stamped", "owed"), [(True, True), (False, False)])
async def test_what_a_write_knew_is_dropped_once_another_process_writes(world, monkeypatch, stamped, owed):
    """The other's change has no entry, so the ledger's size would not show it."""
    await world.open("default: allow")
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    call, store = asyncio.create_task(world.refund()), world.gateway._runtime.ctx.store
    await until(lambda: world.shop.calls)
    ((action_id, _),) = world.gateway._runtime.ctx.sending
    with monkeypatch.context() as patched:
        if not stamped:
            patched.setattr(store.database, "stamp", lambda: 0)
        await store.write(lambda tx: tx.action(action_id))
        await world.service.runtime.store.write(lambda tx: owe(tx, tx.action(action_id), True))
        assert await store.write(lambda tx: tx.action(action_id).owed) == owed
    gate.set()
    await call
