"""A store that is deleted, replaced or put back from a copy, under new processes and running ones."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import psycopg
import pytest

from pointsman import Gateway, PointsmanError
from pointsman.audit.mark_files import MarkFiles
from pointsman.store.marks import Mark, StoreLost
from tests.cli.test_store_commands import POLICY, Books, start
from tests.support.world import until

TABLES = "entries, subjects, subject_keys, charges, tallies, nodes, checkpoints"
KILLED = """
import asyncio, os, pointsman
async def main():
    async with pointsman.Gateway.open("pointsman.yaml") as gateway:
        @gateway.tool
        async def pay(n): os._exit(9)
        await gateway.call("pay", {"n": 2}, key="k2")
asyncio.run(main())
"""


@pytest.fixture
def books(project):
    return Books(project)


class Past:
    """A copy of the private folder, and of PostgreSQL's tables."""

    def __init__(self, project, store):
        self.private, self.copy = project.folder / ".pointsman", project.folder / "past"
        self._url = store if "://" in store else None
        subprocess.run(
            ["cp", "-r", self.private, self.copy], check=True
        )  # closing a file here drops its locks
        self._sql("CREATE TABLE old_{0} AS SELECT * FROM {0}")

    def _sql(self, statement):
        if self._url:
            with psycopg.connect(self._url) as connection:
                for table in TABLES.split(", "):
                    connection.execute(statement.format(table))

    def put_back(self, how="by rename"):
        self._sql("DELETE FROM {0}; INSERT INTO {0} SELECT * FROM old_{0}")
        if how == "by rename":
            shutil.rmtree(self.private)
            shutil.copytree(self.copy, self.private)
        elif how == "through SQLite" and not self._url:
            with closing(sqlite3.connect(self.copy / "store.db")) as old:
                old.backup(live := sqlite3.connect(self.private / "store.db", 10))
                live.close()
        else:
            for journal in self.private.glob("store.db-*"):
                journal.unlink()
            subprocess.run(["cp", "-r", f"{self.copy}/.", self.private], check=True)


def lose(project, store):
    shutil.rmtree(project.folder / ".pointsman")
    if "://" in store:
        with psycopg.connect(store) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def lose_home(tmp_path):
    shutil.rmtree(tmp_path / "home/stores")


@asynccontextmanager
async def running(project, books):
    async with Gateway.open(project.config) as gateway:
        gateway.tool(lambda n: books.paid.append(n), name="pay")
        yield lambda n: gateway.call("pay", {"n": n}, key=f"k{n}")


def test_a_deleted_store_is_not_made_again_until_a_fresh_start(project, books, store_location):
    project.write(f"store: {store_location}{POLICY}")
    books.pay(1)
    lose(project, store_location)
    with pytest.raises(StoreLost, match=r"missing or empty.*`pointsman init`"):
        books.pay(1)
    assert "pointsman init" in project.run("pending", status=1).stderr
    project.run("halt", status=1 if "://" in store_location else 2)
    project.run("store", "migrate", status=0 if "://" in store_location else 1)
    assert "at a terminal" in project.run("init", status=1).stderr
    assert (books.paid, list(project.folder.glob(".pointsman/store.db"))) == ([1], [])
    project.run("init", "--yes")
    assert [books.pay(n).state for n in (2, 3)] == ["succeeded"] * 2


def test_control_without_its_marks_a_deleted_store_pays_again(project, books, tmp_path):
    project.write(POLICY)
    books.pay(1)
    lose(project, "")
    lose_home(tmp_path)
    books.pay(1)
    assert books.paid == [1, 1]


def test_another_store_in_its_place_takes_no_writes(project, books):
    project.write(f"store: other.db{POLICY}")
    books.pay(9)
    project.write(POLICY)
    books.pay(1)
    lose(project, "")
    (project.folder / ".pointsman").mkdir()
    shutil.copy(project.folder / "other.db", project.folder / ".pointsman/store.db")
    with pytest.raises(StoreLost, match=r"was replaced.*`pointsman init`"):
        books.pay(1)
    project.run("init", "--yes")
    assert (books.pay(2).state, books.paid) == ("succeeded", [9, 1, 2])


def test_a_new_project_in_the_same_folder_starts_afresh_also_for_another_home(project, books, tmp_path):
    project.write(POLICY)
    books.pay(1)
    lose(project, "")
    project.config.unlink()
    project.run("init", env={"POINTSMAN_HOME": str(tmp_path / "another")})
    assert project.json("pending") == []
    lose(project, "")
    project.config.unlink()
    assert "A fresh start" in project.run("init").stderr


@pytest.mark.parametrize("how", ["by rename", "in place"])
def test_a_store_that_lacks_the_payment_of_a_killed_process_halts(project, books, store_location, how):
    start(project, store_location)
    books.pay(1)
    past = Past(project, store_location)
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=project.folder).returncode == 9
    for number in (3, 4):  # the same copy halts again each time
        past.put_back(how)
        again = books.pay(2)
        assert (again.code, 2 in books.paid) == ("halted", False) and "back in time" in again.reason
        project.run("resume", "--yes")
        assert books.pay(number).state == "succeeded"
    project.run("verify")


def test_each_tenant_has_a_mark_of_its_own(project, books):
    start(project, ".pointsman/store.db")
    project.run("tenants", "add", "north", "--yes")
    past = Past(project, "")
    books.pay(1, "north")
    project.run("tenants", "add", "south", "--yes")
    past.put_back()
    assert (books.pay(1, "north").code, books.pay(2).state) == ("halted", "succeeded")
    assert "has lost its tenant" in project.run("tenants", "add", "south", "--yes", status=1).stderr


@pytest.mark.parametrize("how", ["deleted", "by rename", "in place", "through SQLite"])
async def test_a_running_process_stops(project, books, store_location, how):
    project.write(f"store: {store_location}{POLICY}")
    await asyncio.to_thread(books.pay, 1)
    past = Past(project, store_location)
    async with running(project, books) as pay:
        await pay(2)
        lose(project, store_location) if how == "deleted" else past.put_back(how)
        for number in (2, 3):
            with pytest.raises(PointsmanError, match="`pointsman pending`"):
                await pay(number)
    if how != "deleted":  # and its closing has not written into the copy
        assert (await asyncio.to_thread(books.pay, 2)).code == "halted"
        project.run("verify")
    assert books.paid == [1, 2]


async def test_a_running_process_stops_although_it_never_saw_what_was_lost(project, books, store_location):
    project.write(f"store: {store_location}{POLICY}")
    await asyncio.to_thread(books.pay, 1)
    past = Past(project, store_location)
    async with running(project, books) as pay:
        await pay(1)
        subprocess.run([sys.executable, "-c", KILLED], cwd=project.folder)  # which holds up the event loop
        past.put_back("through SQLite")
        with pytest.raises(StoreLost, match="gone back in time"):
            await pay(2)
    assert books.paid == [1]


async def test_a_call_during_which_the_store_goes_is_not_said_to_be_unsent(project):
    project.write(POLICY)
    async with Gateway.open(project.config) as gateway:
        gateway.tool(lambda n: lose(project, ""), name="pay")
        assert (await gateway.call("pay", {"n": 1}, wait=0.3)).state == "running"


async def test_a_replica_that_notices_halts_the_store_for_the_others(project, books, postgres):
    project.write(f"store: {(url := postgres.new_database())}{POLICY}")
    async with running(project, books) as pay:
        past = Past(project, url)
        await pay(1)
        past.put_back()
        with psycopg.connect(url, autocommit=True) as other:
            await until(
                lambda: other.execute("SELECT 1 FROM entries WHERE entry ~ 'back in time'").fetchall()
            )
        with pytest.raises(StoreLost):  # even though the ledger grows again
            await pay(1)


def test_one_loss_halts_once_however_many_homes_know_of_it(project, books, tmp_path):
    start(project, ".pointsman/store.db")
    past, other = Past(project, ""), {"POINTSMAN_HOME": str(tmp_path / "another")}
    books.pay(1)
    project.run("pending", env=other)
    past.put_back()
    project.run("resume", "--yes")
    assert project.json("pending", env=other) == []


def test_a_home_that_cannot_be_written_blocks_nothing(project, books, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path / "file/home"))
    project.write(f"store: data/store.db{POLICY}")
    books.pay(1)
    shutil.copytree(data := project.folder / "data", past := project.folder / "past")
    assert books.pay(2).state == "succeeded"
    shutil.rmtree(data)
    past.rename(data)
    assert books.pay(2).code == "halted"  # by the mark in the private folder


def test_a_mark_never_goes_back_and_a_torn_one_is_passed_over(tmp_path, monkeypatch):
    places = []
    for process in (1, 2, 17):
        monkeypatch.setattr(os, "getpid", lambda process=process: process)
        places.append(MarkFiles(tmp_path / "marks/store/default"))
    for place, size in zip(places, (300, 299, 4), strict=True):
        place.advance(Mark(size, 1, "origin"))
        place.add_governing({size: "退款"})
    assert places[1].latest() == Mark(300, 1, "origin")
    for path in (tmp_path / "marks/store").iterdir():
        path.write_bytes(path.read_bytes().replace((300).to_bytes(8), (900).to_bytes(8)) + b"\n0 7 {")
    assert (places[0].latest().size, list(places[0].governing())) == (299, [4, 299, 300])
