"""Before SQLite 3.51.3, a checkpoint that overlaps another connection's write can corrupt the database."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pointsman.store import sqlite
from pointsman.store.sqlite import Sqlite

LIMIT = 1 << 17


@pytest.fixture
async def database(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_WAL_BYTES", LIMIT)
    made = Sqlite(tmp_path / "store.db")
    await write(made, "CREATE TABLE t (text TEXT)")
    yield made
    await made.close()


def write(database, statement, *parameters):
    return database.transact(lambda connection, _: connection.rows(statement, *parameters), "")


def could_write(path):
    with closing(sqlite3.connect(path, timeout=0)) as other:
        try:
            return bool(other.execute("BEGIN IMMEDIATE"))
        except sqlite3.OperationalError:
            return False


async def test_nobody_can_write_while_a_checkpoint_starts_and_the_wal_stays_short(database, tmp_path):
    path, overlaps = tmp_path / "store.db", []
    database._db.set_trace_callback(
        lambda sql: "wal_checkpoint" in sql and overlaps.append(could_write(path))
    )
    for _ in range(60):
        await write(database, "INSERT INTO t VALUES (?)", "x" * 10_000)
        assert (tmp_path / "store.db-wal").stat().st_size < 1.5 * LIMIT
    assert await database.purge()
    assert len(overlaps) > 3 and not any(overlaps)
    assert database.rows("PRAGMA wal_autocheckpoint") == [(0,)]

    database.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # the control: left to itself, SQLite starts unlocked
    assert overlaps[-1]


@pytest.mark.parametrize("other_does", ["BEGIN IMMEDIATE", "BEGIN"])
async def test_a_purge_waits_for_others_and_then_leaves_no_trace(database, tmp_path, other_does):
    def traces():
        return [path.name for path in tmp_path.glob("store.db-wal") if b"private" in path.read_bytes()]

    await write(database, "INSERT INTO t VALUES (?)", "private" * 3000)
    await write(database, "DELETE FROM t")
    with closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute(other_does).execute("SELECT * FROM t").fetchall()
        assert (await database.purge(), traces()) == (False, ["store.db-wal"])
        other.rollback()
        assert (await database.purge(), traces()) == (True, [])
        assert b"private" not in (tmp_path / "store.db").read_bytes()


@pytest.mark.skipif(
    sys.platform != "linux" or sqlite3.sqlite_version_info >= (3, 44, 6),
    reason="the control needs an old SQLite",
)
def test_the_race_loses_a_commit_unless_the_checkpoint_is_ours(tmp_path):
    script = Path(__file__).with_name("wal_race.py")
    assert subprocess.check_output([sys.executable, script, tmp_path]).split() == [b"1", b"2"]
