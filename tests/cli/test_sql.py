"""A database, from `init --sql` through the real proxy and command line."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.databases import ShopDatabase
from tests.support.project import about
from tests.support.world import until

pytestmark = pytest.mark.integration
KILLED = """
import asyncio, os, signal, sys
from pointsman import Gateway
from pointsman.upstreams.sql import tools

def dies(*given, commit=tools._committed):
    if sys.argv[1] == "after":
        commit(*given)
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with Gateway.open("pointsman.yaml") as gateway:
        await gateway.call("sql_execute", {"sql": "UPDATE orders SET total = total + 1"})

tools._committed = dies
asyncio.run(main())
"""


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, project):
    return ShopDatabase(
        project.folder, request.getfixturevalue("postgres") if request.param == "postgres" else None
    )


async def test_from_init_to_undo_and_erasure(project, db):
    before = db.dump()
    assert "pointsman_" in project.run("init", "--sql", db.url, status=1).stderr
    assert not project.config.exists()
    said = project.run("init", "--sql", db.url, "--yes", "--no-passphrase")
    assert "s3cret-word" not in project.config.read_text() + said.stdout + said.stderr
    async with project.proxy() as client:
        held = about(await client.call_tool("sql_execute", {"sql": "DELETE FROM customers WHERE id = 1"}))[
            "id"
        ]
        assert "2 rows deleted" in project.run("show", held).stdout
        project.run("approve", held, "--yes")
        await until(lambda: db.dump() != before)
        read = await client.call_tool("sql_query", {"sql": "SELECT name FROM customers"})
        assert json.loads(read.content[0].text)["rows"] == [["Bo"]]
    assert project.json("reconcile")["agreed"] == 1
    project.run("undo", held, "--yes")
    assert db.dump() == before
    project.run("erase", held, "--yes")
    assert "Ada" not in project.run("show", held).stdout
    with closing(sqlite3.connect(project.folder / ".pointsman/store.db")) as store:
        assert store.execute("SELECT count(*) FROM kept").fetchall() == [(0,)]


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_kill_at_the_commit_is_settled_with_no_person(project, db, moment):
    project.write(db.install().policy("rules: [{then: allow}]"))
    project.run("init", "--no-passphrase")
    before = db.dump()
    died = subprocess.run([sys.executable, "-c", KILLED, moment], cwd=project.folder, env=os.environ)
    assert died.returncode == -signal.SIGKILL
    async with project.proxy("--agent", "other"):
        await until(lambda: "succeeded" in project.run("log").stdout)
    assert db.rows("SELECT sum(total) FROM orders") == [(63,)]
    project.run("rewind", "--yes")
    assert db.dump() == before
