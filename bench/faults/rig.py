"""Real proxies on one store, before a payment server on HTTP and a CRM on stdio."""

import asyncio
import itertools
import json
import os
import signal
import sqlite3
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from bench.faults import upstream
from pointsman.config.load import load_config
from pointsman.service.runtime import Runtime

ROOT = Path(__file__).parents[2]
UPSTREAMS = ("pay", "crm")


def contracts(name, **terms):
    lookup = {"tool": f"{name}_find", "args": {"item": "args.item"}, "found": "size(result.rows) > 0"}
    looks = {"lookup": lookup | {"value": "result.rows[0]"}}
    key, bound = {"key_arg": "key"}, {"settles_within": "4s"}
    kinds = {"plain": {}, "key": key, "lookup": looks | {"give_up_after": "10s"}, "bound": looks | bound}
    kinds["all"] = looks | key | bound
    common = {"once_per": "args.item", "resource": "args.item", "timeout": "1s"}
    tools = {f"{name}_{kind}": common | contract | terms for kind, contract in kinds.items()}
    return tools | {f"{name}_find": {"effect": "read"}}


class Proxy:
    """`pointsman proxy`, and an MCP client of it that outlives its death."""

    def __init__(self, process):
        self.process, self._numbers, self._waiting = process, itertools.count(1), {}
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            with suppress(ValueError, KeyError):  # half a line from a killed process, or a notification
                reply = json.loads(line)
                self._waiting.pop(reply["id"]).set_result(reply.get("result"))
        for future in self._waiting.values():
            future.set_result(None)

    def tell(self, method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def ask(self, method, params):
        """Its result, or None if there is none."""
        self.last = next(self._numbers)
        future = self._waiting[self.last] = asyncio.get_running_loop().create_future()
        self.tell(method, params, id=self.last)
        return future

    def call(self, tool, **args):
        return self.ask("tools/call", {"name": tool, "arguments": args})

    def signal(self, number):
        with suppress(ProcessLookupError):
            self.process.send_signal(number)


class Rig:
    def __init__(self, folder, store, control, wait, terms):
        self.folder, self._store, self._control, self._terms = folder, store, control, terms
        self._wait = wait
        self._processes, self._port = [], 0
        self._books = {name: folder / f"{name}.db" for name in UPSTREAMS}

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, store=".pointsman/store.db", control=None, wait="2s", **terms):
        """`terms` are added to every contract."""
        rig = cls(folder, store, control, wait, terms)
        try:
            for book in rig._books.values():
                with closing(sqlite3.connect(book)) as db:
                    db.executescript(upstream.TABLES)
            await rig.start_payments()
            rig._write_file()
            async with Runtime.open(load_config(folder / "pointsman.yaml")) as rig.runtime:
                yield rig
        finally:
            for process in rig._processes:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()

    def _command(self, name):
        return [sys.executable, "-I", upstream.__file__, name, str(self._books[name])]

    def _write_file(self):
        upstreams = {
            "pay": {"url": f"http://127.0.0.1:{self._port}/mcp"},
            "crm": {"command": self._command("crm")},
        }
        tools = contracts("pay", **self._terms) | contracts("crm", **self._terms)
        file = {
            "store": self._store,
            "lease": "1s",
            "wait": self._wait,
            "upstreams": upstreams,
            "default": "allow",
            "tools": tools,
        }
        (self.folder / "pointsman.yaml").write_text(json.dumps(file, indent=1))

    async def _spawn(self, *command, **options):
        with open(self.folder / "errors.log", "a") as errors:
            process = await asyncio.create_subprocess_exec(
                *command, stdout=PIPE, stderr=errors, cwd=self.folder, **options
            )
        self._processes.append(process)
        return process

    async def start_payments(self):
        self.payments = await self._spawn(*self._command("pay"), str(self._port))
        self._port = int(await self.payments.stdout.readline())

    async def start_proxy(self, client=()):
        """`client` is a command to run it under, where this process must be able to sign as a person."""
        program = ("bench.faults.careless", self._control) if self._control else ("pointsman",)
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        proxy = Proxy(
            await self._spawn(*client, sys.executable, "-m", *program, "proxy", stdin=PIPE, env=env)
        )
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "a", "version": "1"},
        }
        if not await proxy.ask("initialize", hello):
            raise RuntimeError(f"The proxy did not start: {(self.folder / 'errors.log').read_text()}")
        proxy.tell("notifications/initialized", {})
        return proxy

    def signal_crm(self, proxy, number=signal.SIGKILL):
        """Each CRM process notes its own ID and its parent's."""
        pairs = (
            map(int, line.split()) for line in Path(f"{self._books['crm']}.pids").read_text().splitlines()
        )
        with suppress(ProcessLookupError):
            os.kill(dict(pairs)[proxy.process.pid], number)

    def _rows(self, name, statement, *parameters):
        with closing(sqlite3.connect(self._books[name], timeout=30, isolation_level=None)) as db:
            return db.execute(statement, parameters).fetchall()

    def counted(self, table):
        """How many `requests` or `effects` the upstreams have had for each item."""
        count = f"SELECT item, count(*) FROM {table} GROUP BY item"
        return {item: times for name in UPSTREAMS for item, times in self._rows(name, count)}

    def take_effect(self, name, item):
        self._rows(name, "INSERT INTO effects VALUES (NULL, ?, NULL)", item)

    def open_gate(self, item):
        for name in UPSTREAMS:
            self._rows(name, "INSERT INTO gates VALUES (?)", item)

    async def actions(self):
        """The latest for each item."""
        actions = await self.runtime.store.read(lambda tx: tx.select("kind = 'a' ORDER BY position"))
        return {action.call.resource: action for action in actions}
