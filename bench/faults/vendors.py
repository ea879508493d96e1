"""The ready contracts for Stripe and HubSpot, through real proxies, against stand-ins and localstripe."""

import asyncio
import os
import re
import sys
import threading
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import AsyncExitStack
from signal import SIGKILL

from bench.faults.cases import Verdict
from bench.faults.rig import ROOT, Proxy
from examples.stand_ins import hubspot, stripe
from tests.support.vendors import hubspot_upstream, localstripe, stripe_upstream
from tests.support.world import until

LOSSES = (None, "lose_request", "lose_reply", "land_late", "bad_gateway")
_AMOUNT, _LATE_S = 100, 3


class Vendor:
    faults = LOSSES

    def __init__(self, server):
        self.server = server

    def spoil(self, fault):
        self.server.faults.append(fault)

    def catch_up(self):
        self.server.land()

    def decidable(self, fault):
        return True


class Tickets(Vendor):
    group, tool = "HubSpot stand-in", "create_ticket"

    def file(self):
        return hubspot_upstream(self.server, "requests_per_10s: 50")  # for each of two processes

    def args(self, item):
        return {"properties": {"subject": item, "hs_pipeline_stage": "1"}}

    def effects(self, item):
        return sum(ticket["subject"] == item for ticket in self.server.tickets.values())


class Refunds(Vendor):
    tool = "create_refund"

    def __init__(self, server):
        super().__init__(server)
        self._charges = {}

    def file(self):
        return stripe_upstream(self.server)

    def args(self, item):
        self._charges[item] = self.server.charge(10 * _AMOUNT)
        return {"charge": self._charges[item], "amount": _AMOUNT, "metadata": {"item": item}}

    def effects(self, item):
        return self.server.refunded(self._charges[item]) // _AMOUNT


class KeyedRefunds(Refunds):
    group, faults = "Stripe stand-in", (*LOSSES, "stored 500", "pending", stripe.KEY_IN_USE)

    def spoil(self, fault):
        self.server.breaks = fault == "stored 500"
        self.server.new_status = "pending" if fault == "pending" else "succeeded"
        super().spoil(None if fault in ("stored 500", "pending") else fault)

    def catch_up(self):
        super().catch_up()
        self.server.complete()
        for refund in self.server.refunds:
            refund["status"] = "succeeded"


class KeylessRefunds(Refunds):
    """localstripe ignores keys, so any second send shows. Its contract says that it does."""

    group = "localstripe"

    def file(self):
        return super().file() + "tools: {create_refund: {key_lifetime: 0s, give_up_after: 12s}}"

    def decidable(self, fault):
        return fault != "lose_request"


class Weather:
    """Spoils each item's first write, and can keep the answers back until their sender is dead."""

    def __init__(self, vendor):
        self.waiting, self.let_go = {}, threading.Event()
        self._vendor, self._receive = vendor, vendor.server.receive
        vendor.server.receive = self.receive

    def receive(self, request):
        named = re.search(r"case-\w+-\d+", request.body.decode())
        with self._vendor.server.lock:
            if named:
                self._vendor.spoil(self.waiting.pop(named[0], None))
            answer = self._receive(request)
        if named:
            self.let_go.wait()
        return answer


async def _start_proxy(stack, folder, control):
    program = ("bench.faults.careless", control) if control else ("pointsman",)
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "stderr": DEVNULL}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", *program, "proxy", stdin=PIPE, stdout=PIPE, **options
    )
    proxy = Proxy(process)
    stack.push_async_callback(process.wait)
    stack.callback(proxy.signal, SIGKILL)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    if not await proxy.ask("initialize", hello):
        raise RuntimeError("The proxy did not start. Run `pytest tests/upstreams` to see why.")
    proxy.tell("notifications/initialized", {})
    return proxy


async def _round(vendor, weather, strike, victim, survivor):
    """The agent asks one gateway, and asks again through another."""
    cases = {f"case-{strike}-{number}": fault for number, fault in enumerate(vendor.faults)}
    calls = {item: vendor.args(item) for item in cases}
    weather.waiting |= cases
    weather.let_go.clear()
    for args in calls.values():
        victim.call(vendor.tool, **args)
    await until(lambda: not weather.waiting)
    if strike == "killed":
        victim.signal(SIGKILL)
        await victim.process.wait()
    weather.let_go.set()
    asked = asyncio.gather(*(survivor.call(vendor.tool, **args) for args in calls.values()))
    await asyncio.sleep(_LATE_S)
    with vendor.server.lock:
        vendor.catch_up()
    states = [answer["_meta"]["pointsman/action"]["state"] for answer in await asked]
    return {
        f"{vendor.group} {item} {fault}": Verdict(
            vendor.group, state, vendor.effects(item), vendor.decidable(fault)
        )
        for (item, fault), state in zip(cases.items(), states, strict=True)
    }


async def _trial(vendor, folder, control):
    folder.mkdir()
    (folder / "pointsman.yaml").write_text(f"default: allow\nlease: 2s\nwait: 90s\n{vendor.file()}")
    weather = Weather(vendor)
    async with AsyncExitStack() as stack:
        victim, survivor = await asyncio.gather(*(_start_proxy(stack, folder, control) for _ in range(2)))
        spared = await _round(vendor, weather, "spared", victim, survivor)
        return spared | await _round(vendor, weather, "killed", victim, survivor)


async def run(folder, control):
    with stripe.Stripe() as payments, localstripe() as keyless, hubspot.HubSpot() as tickets:
        vendors = (KeyedRefunds(payments), KeylessRefunds(keyless), Tickets(tickets))
        trials = await asyncio.gather(*(_trial(each, folder / each.group, control) for each in vendors))
    return {name: verdict for trial in trials for name, verdict in trial.items()}
