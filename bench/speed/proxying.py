"""`pointsman proxy`: a write through it, how soon it acts on an approval, and what it costs while idle."""

import asyncio
import copy
import json
import random
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from functools import partial

from mcp import Client, StdioServerParameters

from bench.speed import mcp_servers, usage
from bench.speed.figures import Bar, Comparison, Figure
from bench.speed.rig import POINTSMAN, POLICY, Rig, fresh_number
from bench.speed.run import median_ms
from bench.speed.sides import floor

_SERVERS = [sys.executable, "-P", mcp_servers.__file__]
_UPSTREAM = [*_SERVERS, "upstream"]
_CONFIG = f"upstreams: {{tools: {{command: {json.dumps(_UPSTREAM)}}}}}\n{POLICY}"
_PROXY = [*POINTSMAN, "proxy"]
_GENERATIONS = {"auto": "a client of the newest protocol", "legacy": "a client of the older protocol"}
_IDLE_AFTER_S = 2


def _client(rig, command, mode="auto"):
    server = StdioServerParameters(command=command[0], args=command[1:], **rig.process_options)
    return Client(server, mode=mode)


async def _write(client):
    assert not (result := await client.call_tool("noop", {"n": fresh_number()})).is_error, result


async def proxy(run):
    commands = {
        "No proxy": _UPSTREAM,
        "Bare pass-through": [*_SERVERS, "bare", *_UPSTREAM],
        "Pointsman": _PROXY,
    }
    for mode, client_words in _GENERATIONS.items():
        rig = Rig.made(run.folder(), _CONFIG)
        async with AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(_client(rig, each, mode)) for each in commands.values()
            ]
            commit_twice = await stack.enter_async_context(floor.tasks(rig.folder / "floor.db", str))
            calls = [*(partial(_write, each) for each in clients), partial(commit_twice, "key")]
            *medians, commits = await median_ms(calls, run.times(100), each_turn=10)
        yield Comparison(f"A write over MCP, from {client_words}", "ms", list(map(Bar, commands, medians)))
        yield Figure("Against the bare pass-through", medians[2] / medians[1], "times", must=1.5, aim=1.2)
        yield Figure("Two plain commits, meanwhile", commits, "ms")


def _times_of_votes(rig):
    """The ledger's own, which are taken before the vote's commit."""
    proof = subprocess.check_output([*POINTSMAN, "proof", "--all"], **rig.process_options)
    entries = [json.loads(line["entry"]) for line in map(json.loads, proof.splitlines()) if "entry" in line]
    return {entry["subject"]: entry["time"] for entry in entries if entry["type"] == "voted"}


async def approval(run):
    """No caller waits on the action, so the proxy must notice the vote by itself."""
    rig, delays = Rig.made(run.folder(), _CONFIG), []
    person = copy.copy(rig)  # this process is the client too, so only a key with a passphrase signs here
    passphrase = dict.fromkeys(("POINTSMAN_PASSPHRASE", "POINTSMAN_NEW_PASSPHRASE"), "bench")
    person.process_options = rig.process_options | {"env": rig.process_options["env"] | passphrase}
    person.enrol_owner()
    async with _client(rig, _PROXY) as client:
        replies = [await client.call_tool("noop", {"n": -1 - n}) for n in range(run.times(15))]
        held = [reply.meta["pointsman/action"]["id"] for reply in replies]
        for action in held:
            await asyncio.sleep(_IDLE_AFTER_S + random.uniform(0, 0.5))
            person.run("approve", action, "--yes")
        await asyncio.sleep(1)
        voted_at = _times_of_votes(rig)
        for action in held:
            called_at = float((await client.call_tool("pointsman_wait", {"id": action})).content[0].text)
            delays.append(1000 * called_at - voted_at[action])
    what = "From an approval in another process to the tool's call"
    yield Figure(f"{what}, median", statistics.median(delays), "ms", must=250, aim=50)
    yield Figure(f"{what}, worst of {len(delays)}", max(delays), "ms", must=250, aim=50)


async def idle(run):
    rig, pipe = Rig.made(run.folder(), _CONFIG), subprocess.PIPE
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "noop", "arguments": {"n": 1}}},
    ]
    with subprocess.Popen(_PROXY, stdin=pipe, stdout=pipe, text=True, **rig.process_options) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)
            answer = process.stdout.readline() if "id" in message else ""
        assert "succeeded" in answer, answer
        await asyncio.sleep(_IDLE_AFTER_S)
        began, before = time.perf_counter(), usage.of(process.pid)
        await asyncio.sleep(15 * run.length)
        took, after = time.perf_counter() - began, usage.of(process.pid)
    yield Figure(
        "An idle proxy's CPU", 100 * (after.cpu_s - before.cpu_s) / took, "% of a core", must=1, aim=0
    )
    yield Figure("Its wake-ups", (after.wake_ups - before.wake_ups) / took, "a second")
    yield Figure("Its memory", after.megabytes, "MB")
