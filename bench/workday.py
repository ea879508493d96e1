"""A day's ordinary work on every packed server, through the real proxy, without packs, with them, and
with them and one grant for anything that can be undone.

All days start from what `pointsman init` writes. A person approves whatever is held, and the agent
insists on whatever is refused as a repeat, so all days must end in the same state.
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from bench.workday_calls import FILES, SCHEMA, day
from pointsman.config.load import load_config
from pointsman.keys.keys import Home, Key
from pointsman.rules.reviews import Vote
from pointsman.rules.tools import ToolName
from pointsman.service.grants import UNDOABLE, approve_with_grant, grant_from
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from tests.packs import servers
from tests.packs.site import web_site
from tests.support.outside import ROOT, postgres_server
from tests.support.project import POINTSMAN, Project, text

PERSON = "olga"
KNOWING_NO_PACK = """
from pointsman.cli.main import main
from pointsman.service import recognising
recognising.shipped_names = list
main()
"""
ROWS = {
    "reads_as_writes": "Reads taken for writes",
    "writes_as_reads": "Writes taken for reads",
    "repeats_refused": "Honest repeats refused",
    "covered": "Write tools with an undo or a way to settle a lost reply",
    "questions": "Questions asked",
    "undoable": "… about work that can be undone",
    "final": "… about work that cannot",
}


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True)


def set_up(top, url, packs):
    work, project = top / "shop", Project(top / "guard")
    project.folder.mkdir()
    for name, content in FILES.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(content)
    for words in (
        "init -q -b main",
        "config user.name O",
        "config user.email o@example.com",
        "add .",
        "commit -qm 1",
    ):
        git(work, *words.split())
    with closing(sqlite3.connect(top / "shop.db")) as lite, psycopg.connect(url) as connection:
        lite.executescript(SCHEMA)
        connection.execute(SCHEMA)
    upstreams = {
        "files": servers.filesystem(work),
        "git": servers.git(work),
        "memory": servers.memory(top / "memory.jsonl"),
        "sqlite": servers.sqlite(top / "shop.db"),
        "postgres": servers.postgres(url),
        "reports": servers.server_postgres(url),
        "browser": servers.playwright(top / "browser.json") | {"cwd": str(work)},
        "commands": servers.server_commands(),
        "shell": servers.shell_server("cat", "grep", "ls", "mkdir", "rmdir", "wc"),
    }
    listed = {
        name: each | {"command": each["command"][0], "args": each["command"][1:]}
        for name, each in upstreams.items()
    }
    (project.folder / "mcp.json").write_text(json.dumps({"mcpServers": listed}))
    program = [POINTSMAN] if packs else [sys.executable, "-c", KNOWING_NO_PACK]
    init = [*program, "init", "--from", "mcp.json", "--as", PERSON, "--no-passphrase"]
    done = subprocess.run(init, cwd=project.folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return project, work


async def approve(service, action_id, counts, granting):
    """With `granting`, the first question about work that can be undone is answered with a grant."""
    view, store = await service.show(action_id), service.runtime.store
    key = Key.load(Home().private_key(store.governance.people[PERSON].keys))

    def sign(review):
        return key.signed(
            Vote(review["id"], review["digest"], PERSON, "owner", "pass"), store.governance.origin
        )

    undoable = await store.read(lambda tx: tx.action(action_id).call.undoable)
    counts.update(["questions", "undoable" if undoable else "final"])
    if granting and undoable and not store.governance.grants:
        await approve_with_grant(service, view, grant_from(view, "4h", "*", UNDOABLE), sign)
    else:
        await service.vote(sign(view["review"]))


async def carry_out(client, service, step, counts, granting):
    def action_of(result):
        return (result.meta or {}).get("pointsman/action", {})

    action = action_of(result := await client.call_tool(step.tool, step.args))
    counts.update(
        reads_as_writes=bool(action) and not step.writes, writes_as_reads=step.writes and not action
    )
    if action.get("code") == "duplicate":
        counts.update(repeats_refused=step.again)
        action = action_of(result := await client.call_tool("pointsman_repeat", {"id": action["id"]}))
    while action.get("state") in ("held", "ready", "running"):
        if action["state"] == "held":
            await approve(service, action["id"], counts, granting)
        action = action_of(result := await client.call_tool("pointsman_wait", {"id": action["id"]}))
    if result.is_error or text(result).startswith(("Error:", "Database error:")):
        raise RuntimeError(f"{step} failed: {text(result)}")


def write_tools(governance):
    """For each tool that the policy lets write, whether it has an undo or can settle a lost reply."""
    contracts = {
        name: governance.policy.contract(ToolName(name, upstream))
        for upstream, names in governance.names.arguments.items()
        for name in names
    }
    return {
        name: bool(each.undo or each.lookup or each.idempotent or each.key_arg)
        for name, each in contracts.items()
        if each.effect == "write"
    }


def end_state(top, work, url, posts):
    with closing(sqlite3.connect(top / "shop.db")) as lite, psycopg.connect(url) as connection:
        rows = list(lite.iterdump()), connection.execute("SELECT * FROM orders ORDER BY id").fetchall()
    commits = sorted(git(work, "log", "--all", "--format=%T %s").splitlines())
    checks = len((work / "checked.log").read_text().splitlines())
    return rows, commits, checks, (top / "memory.jsonl").read_text(), len(posts)


async def one_day(url, packs, granting=False):
    with tempfile.TemporaryDirectory() as folder, web_site() as (site, posts):
        top = Path(folder).resolve()
        os.environ["POINTSMAN_HOME"] = str(top / "home")
        project, work = set_up(top, url, packs)
        counts = Counter()
        async with Runtime.open(load_config(project.config)) as runtime, project.proxy() as client:
            service = PersonService(runtime)
            for step in day(str(work), site):
                await carry_out(client, service, step, counts, granting)
            tools = write_tools(runtime.store.governance)
        figures = {name: int(counts[name]) for name in ROWS} | {
            "covered": f"{sum(tools.values())} of {len(tools)}"
        }
        return figures, [name for name in tools if not tools[name]], end_state(top, work, url, posts)


@contextmanager
def errors_to(log):
    """The servers write a good deal there."""
    print(f"The servers' logs go to {log}.", file=sys.stderr)
    log.parent.mkdir(exist_ok=True)
    terminal = os.dup(2)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)


def main():
    with postgres_server() as postgres, errors_to(ROOT / ".cache/workday.log"):
        without, _, end_without = asyncio.run(one_day(postgres.new_database(), packs=False))
        packed, uncovered, end = asyncio.run(one_day(postgres.new_database(), packs=True))
        granted, _, end_granted = asyncio.run(one_day(postgres.new_database(), packs=True, granting=True))
    steps = list(day("", ""))
    reads, repeats = sum(not step.writes for step in steps), sum(step.again for step in steps)
    calls = f"Of {len(steps)} calls ({reads} reads, {repeats} honest repeats)"
    print(f"| {calls} | Without packs | With packs | And one grant |")
    print("|---|---|---|---|")
    for name, words in ROWS.items():
        print(f"| {words} | {without[name]} | {packed[name]} | {granted[name]} |")
    print(f"\nWith neither, even with packs: {', '.join(sorted(uncovered))}.")
    if not end == end_without == end_granted:
        sys.exit("The days ended in different states.")
    if (granted["undoable"], granted["final"]) != (1, packed["final"]):
        sys.exit("The grant left a needless question, or spared one about work that cannot be undone.")
    if packed["reads_as_writes"] or packed["writes_as_reads"] or packed["repeats_refused"]:
        sys.exit("A pack misjudged a call.")


if __name__ == "__main__":
    main()
