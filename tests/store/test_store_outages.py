"""While the store is away nothing unrecorded is sent, and no outcome is lost once it is back."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest

from pointsman.rules.errors import StoreUnavailable
from pointsman.store import sqlite
from tests.support.world import until

LARGE = {"note": "x" * 50_000}  # more than any page has room for
FULL_DISK = """CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
CREATE TRIGGER full_disk BEFORE INSERT ON entries EXECUTE FUNCTION full_disk()"""


@contextmanager
def full_sqlite(world, _server):
    database = world.gateway._runtime.ctx.store.database
    database.rows("PRAGMA max_page_count = 1")
    yield
    database.rows("PRAGMA max_page_count = 1000000")


@contextmanager
def locked_sqlite(world, _server):
    with closing(sqlite3.connect(world.path.parent / ".pointsman/store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full_postgres(_world, url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(FULL_DISK)
        yield
        connection.execute("DROP FUNCTION full_disk CASCADE")


@contextmanager
def unreachable_postgres(_world, url):
    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        yield
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.fixture(params=["full", "out of reach"])
def outage(request, world, store_location, monkeypatch):
    monkeypatch.setattr(sqlite, "_PATIENCE_S", 0.1)
    kinds = (full_postgres, unreachable_postgres) if "://" in store_location else (full_sqlite, locked_sqlite)
    return lambda: kinds[request.param != "full"](world, store_location)


def failed_writes(store):
    failures, transact = [], store.database.transact

    async def noting(work, lock):
        try:
            return await transact(work, lock)
        except StoreUnavailable as error:
            failures.extend([error] * (lock is not None))
            raise

    store.database.transact, store.database.write_at_once = noting, lambda _: None
    return failures


async def test_nothing_is_sent_and_the_same_call_works_afterwards(world, outage):
    await world.open("default: allow")
    with outage(), pytest.raises(StoreUnavailable, match="cannot be used"):
        await world.refund(key="k", args=LARGE)
    assert world.shop.calls == []
    assert ((await world.refund(key="k", args=LARGE)).state, len(world.shop.refunds)) == ("succeeded", 1)


async def test_an_outcome_is_kept_until_the_store_is_back(world, outage):
    await world.open("default: allow\nlease: 1h")
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    action = await world.refund(args=LARGE, wait=0)
    with outage():
        failures = failed_writes(world.gateway._runtime.ctx.store)
        gate.set()
        await until(lambda: len(failures) >= 3)
    view = await world.reaches(action.id, "succeeded")
    assert (view["result"]["id"], view["settled_by"], world.shop.calls) == ("R1", None, ["refund"])


async def test_a_lock_that_is_soon_released_only_delays_a_call(world, store_location):
    await world.open("default: allow")
    if "://" in store_location:
        (other := psycopg.connect(store_location)).execute("LOCK entries IN EXCLUSIVE MODE")
    else:
        (other := sqlite3.connect(world.path.parent / store_location)).execute("BEGIN IMMEDIATE")
    with closing(other):
        call = asyncio.create_task(world.refund())
        await asyncio.wait([call], timeout=0.2)
        assert world.shop.calls == []
    assert (await call).state == "succeeded"


@pytest.mark.parametrize(("commit", "state", "payments"), [(1, "failed", 0), (2, "succeeded", 1)])
async def test_a_commit_whose_acknowledgement_is_lost(world, commit, state, payments):
    await world.open("default: allow\nlease: 1h")
    store = world.gateway._runtime.ctx.store
    transact, write_at_once, first = store.database.transact, store.database.write_at_once, store.size
    lost = []

    def acknowledged(tx):
        if tx and tx.size == first + 1 + commit and not lost:
            lost.append(commit)
            raise StoreUnavailable("The connection broke.")
        return tx

    async def losing(work, lock):
        outcome = await transact(work, lock)
        return outcome if lock is None else acknowledged(outcome)

    store.database.transact = losing
    store.database.write_at_once = lambda work: acknowledged(write_at_once(work))
    await asyncio.gather(world.refund(key="k"), return_exceptions=True)
    action = await world.refund(key="k")
    assert (lost, action.state, len(world.shop.refunds)) == ([commit], state, payments)
    assert [row["type"] for row in await world.log(id=action.id)] == ["requested", "dispatched", "answered"]
