"""The upstream. It counts its own effects, and pays twice if it is asked twice."""

import asyncio
from collections import Counter
from typing import NamedTuple

from bench.simulation.processes import Process
from bench.simulation.setting import TOOLS
from pointsman.rules.tools import Reply, ToolName

LANDS_WITHIN_S = 1.0  # where the contract has `settles_within`
_LATEST_S, _KEYS_LAST_S = 3.0, 14.0
_BROKEN, _DOWN = Reply("lost", error="The connection broke."), Reply("error", error="Internal error.")
_WRITE_FAULTS = ("request lost", "reply lost", "late request", "late reply", "declined", "slow sender")
_ERRORS = ("error before effect", "error after effect")
_READ_FAULTS = ("read fails", "read lost", "read garbled", "read stale")


class Send(NamedTuple):
    tool: str
    args: dict
    ledger_size: int  # when the tool was called
    process: Process


class Bank:
    def __init__(self, rng, scheduler, weather, setting):
        self._rng, self._weather, self._setting = rng, weather, setting
        self.process = Process(scheduler, "bank")
        self.books = {"pay": [], "cancel": []}
        self.sends, self.heard = [], []  # the latter: each success that a process was told of
        self.declines, self.payee, self.lookups_work = set(), "alice", True
        self.landed = {}  # the ledger's size when each row was made
        self.most_standing = Counter()  # of each order: the most payments, less cancellations, at any time
        self.busy_until = 0.0
        self._keys = {}

    def effects(self, tool, order):
        return [row for row in self.books[tool] if row["order"] == order and row["status"] != "failed"]

    def standing(self, order):
        return len(self.effects("pay", order)) - len(self.effects("cancel", order))

    def tools(self, process, upstream, prefix):
        interruptible = self._rng.random() < 0.8
        names = (ToolName.of(upstream, name, prefix) for name in TOOLS)
        return [BankTool(self, process, name, interruptible or name.bare not in self.books) for name in names]

    def _later(self, delay, function, *args):
        self.busy_until = max(self.busy_until, self.process.time() + delay)
        self.process.call_later(delay, function, *args)

    def _apply(self, tool, args):
        contract, now = self._setting.contracts[tool], self.process.time()
        since, row = self._keys.get(args.get("key"), (0, None))
        if row and ("key_lifetime" not in contract or now - since < _KEYS_LAST_S):
            return Reply("ok", dict(row))
        if contract.get("idempotent") and (rows := self.effects(tool, args["order"])):
            return Reply("ok", dict(rows[0]))
        if tool == "pay" and args["order"] in self.declines:
            return Reply("error", error="declined")
        row = {"id": f"{tool}{len(self.books[tool])}", "status": "done", **args}
        self.books[tool].append(row)
        self.landed[row["id"]] = self._setting.memory.size()
        self.most_standing[row["order"]] = max(self.most_standing[row["order"]], self.standing(row["order"]))
        if "key" in args:
            self._keys[args["key"]] = (now, row)
        if "pending_when" in contract:
            row["status"] = "pending"
            self._later(self._rng.uniform(0, 2), row.update, {"status": self._rng.choice(("done", "failed"))})
        return Reply("ok", dict(row))

    async def write(self, tool, args, process, interruptible):
        contract, rng = self._setting.contracts[tool], self._rng
        self.sends.append(Send(tool, args, self._setting.memory.size(), process))
        await self._weather.step(process, 3)
        # Only faults that the contract admits: no gateway can mend a contract that lies.
        kinds = _WRITE_FAULTS + _ERRORS * (1 if "failed_when" in contract else 2)
        fault = self._weather.message_fault(kinds + ("request duplicated",) * ("key_arg" in contract))
        latest = LANDS_WITHIN_S if "settles_within" in contract else _LATEST_S
        if fault == "slow sender":
            await self._delay(rng.uniform(0, _LATEST_S))
        if fault in ("late request", "request duplicated"):
            self._later(rng.uniform(0, latest), self._apply, tool, args)
        if fault in ("declined", "error before effect"):
            return Reply("error", error="declined") if fault == "declined" else _DOWN
        reply = None if fault in ("request lost", "late request") else self._apply(tool, args)
        if fault == "late reply":
            await self._delay(rng.uniform(0, _LATEST_S))
        if reply is None or fault == "reply lost":
            if rng.random() < 0.5:
                await (asyncio.Future() if interruptible else self._delay(rng.uniform(0, _LATEST_S)))
            return _BROKEN
        await self._weather.step(process, 3)
        if fault == "error after effect":
            return _DOWN
        if reply.kind == "ok" and reply.value["status"] == "done":
            self.heard.append((process, tool, args["order"]))
        return reply

    async def _delay(self, seconds):
        self.busy_until = max(self.busy_until, self.process.time() + seconds)
        await asyncio.sleep(seconds)

    async def read(self, tool, args, process):
        await self._weather.step(process, 0.1)
        fault = self._weather.message_fault(_READ_FAULTS) if self._rng.random() < 0.5 else ""
        if fault == "read fails" or (tool == "find" and not self.lookups_work):
            return _DOWN
        if fault == "read lost":
            await asyncio.Future()
        if fault == "read garbled" and tool == "find":
            return Reply("ok", {"maintenance": True})
        value = self._look_up(tool, args)
        if fault == "read stale":
            await asyncio.sleep(self._rng.uniform(0, 2))
        await self._weather.step(process, 2 if tool == "find" else 0.1)
        return Reply("ok", value)

    def _look_up(self, tool, args):
        if tool == "pay":
            return {"fee": 1}
        if tool == "payee":
            return self.payee
        if tool == "standing":
            return self.standing(args["order"])
        return {"rows": [dict(row) for row in self.books[args["book"]] if row["order"] == args["order"]]}


class BankTool:
    pinned = False

    def __init__(self, bank, process, name, interruptible):
        self._bank, self._process, self.interruptible = bank, process, interruptible
        self.name, self.definition = name, {"name": name.bare}

    async def reachable(self):
        return True

    async def call(self, args, relay=None):
        name = self.name.bare
        if name not in self._bank.books or args.get("quote") is True:
            return await self._bank.read(name, args, self._process)
        work = self._bank.write(name, args, self._process, self.interruptible)
        return await (work if self.interruptible else asyncio.shield(work))  # as a thread goes on
