"""How fast a large ledger is verified, in how much memory, and how soon one action's proof is made."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from pointsman import Gateway
from pointsman.audit import export
from pointsman.config.load import load_config
from pointsman.keys.keys import Key
from pointsman.ledger.merkle import leaf_hash
from pointsman.rules.governance import Enrol
from pointsman.rules.reviews import Vote
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime

POLICY = """
default: allow
tools:
  refund: {resource: args.order_id}
rules:
  - {tool: refund, when: args.amount > 10000, then: gentle}
"""
AT_ONCE = 200


async def refund(order_id: str, amount: int) -> dict:
    return {"id": f"R-{order_id}"}


async def fill(config, entries):
    """Every entry is written by the real engine. Returns the IDs of the reviewed actions."""
    key, reviewed, made = Key(), [], 0
    async with Runtime.open(load_config(config)) as runtime, Gateway.open(config) as gateway:
        service, origin = PersonService(runtime), runtime.store.governance.origin
        await service.propose(Enrol(name="olga", roles=("owner",), keys=(key.line,)), "")
        gateway.tool(refund)

        async def act(number):
            args = {"order_id": f"A{number}", "amount": 100 if number % 100 else 20000}
            action = await gateway.call("refund", args, agent="support")
            if action.state == "held":
                review = await runtime.store.read(lambda tx: tx.action(action.id).review)
                vote = Vote(review.id, review.digest, "olga", "owner", "pass")
                await runtime.engine.vote(key.signed(vote, origin))
                reviewed.append(action.id)

        while (size := await runtime.store.read(lambda tx: tx.size)) < entries:
            await asyncio.gather(*map(act, range(made, made := made + AT_ONCE)))
            if sys.stderr.isatty():
                print(f"\rWriting the ledger: {size:,}", end="", file=sys.stderr)
        while await runtime.store.read(lambda tx: tx.open_work()):
            await asyncio.sleep(0.1)
    return reviewed


async def export_all(config, reviewed):
    """Returns the median milliseconds that one action's proof takes."""
    async with Runtime.open(load_config(config)) as runtime:
        store, checkpoints, times = runtime.store, runtime.engine.checkpoints, []
        config.with_name("trust.json").write_bytes(msgspec.json.encode(await export.trust(store)))
        with config.with_name("proof.jsonl").open("wb") as file:
            async for lines in export.proof(store, checkpoints, disclose=["none"]):
                file.write(lines)
        for action_id in reviewed[:: max(len(reviewed) // 50, 1)]:
            began = time.perf_counter()
            [lines async for lines in export.proof(store, checkpoints, action_id)]
            times.append(1000 * (time.perf_counter() - began))
        return statistics.median(times)


def floor(proof):
    """CPU seconds to do no more than parse each line and entry with the standard library, and hash it."""
    began = time.process_time()
    with proof.open("rb") as file:
        for line in map(json.loads, file):
            json.loads(entry := line.get("entry", "0"))
            leaf_hash(entry.encode())
    return time.process_time() - began


# A child's peak memory begins at its parent's, so a small process starts the one that is measured.
MEASURE = """
import json, os, subprocess, sys, time
began, child = time.perf_counter(), subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
report = json.load(child.stdout)
usage = os.wait4(child.pid, 0)[2]
megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(json.dumps([report, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes]))
"""


def run(folder, entries):
    config, listed = folder / "pointsman.yaml", folder / "reviewed.json"
    if not listed.exists():
        config.write_text(POLICY)
        listed.write_text(json.dumps(asyncio.run(fill(config, entries))))
    proof_ms = asyncio.run(export_all(config, json.loads(listed.read_text())))
    verify = [sys.executable, "-m", "pointsman", "verify", "proof.jsonl", "--trust", "trust.json", "--json"]
    told = subprocess.run(
        [sys.executable, "-c", MEASURE, *verify], cwd=folder, stdout=subprocess.PIPE, check=True
    )
    report, wall_s, cpu_s, megabytes = json.loads(told.stdout)
    if not report["ok"]:
        sys.exit(f"The proof did not verify: {report}")
    return {
        "entries": report["entries"],
        "entries_per_second": round(report["entries"] / wall_s),
        "entries_per_cpu_second": round(report["entries"] / cpu_s),
        "times_the_floor": round(cpu_s / floor(folder / "proof.jsonl"), 2),
        "peak_megabytes": round(megabytes),
        "one_proof_ms": round(proof_ms, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the ledger for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.makedirs(folder := (options.keep or Path(scratch)).absolute(), exist_ok=True)
        figures = run(folder, options.entries)
    print("Reach: 30,000 entries a second, under 200 MB, and one proof in under 50 ms.")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
