"""A round: every contract meets every fault on both upstreams at once, and then a process is struck."""

import asyncio
import itertools
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from bench.faults.rig import UPSTREAMS
from bench.faults.upstream import KINDS
from tests.support.world import until

UNANSWERED = ("request lost", "reply lost", "lands late", "error before effect", "error after effect")
FAULTS = ("none", "late reply", *UNANSWERED)
STRIKES = (
    "gateway killed",
    "gateway paused",
    "gateway killed amid sending",
    "gateway paused amid sending",
    "upstreams killed",
    "upstreams paused",
    "gateway terminated",
    "messages only",
)
_PAUSE_S = 6.5  # longer than the lease and `settles_within` together


class Verdict(NamedTuple):
    group: str  # a row of the report
    state: str  # in which the gateway left it, with no person's help
    effects: int  # as the upstream counts them
    decidable: bool

    @property
    def problem(self):
        if self.effects > 1:
            return "duplicate"
        if self.state in ("succeeded", "failed"):
            if self.effects != (self.state == "succeeded"):
                return "wrong outcome"
            return "" if self.decidable else "not stopped"
        return "" if self.state == "unknown_manual" and not self.decidable else "not finished"


class Case(NamedTuple):
    item: str
    tool: str
    fault: str
    strike: str

    def send(self, proxy):
        return proxy.call(self.tool, item=self.item, fault=self.fault)

    def verdict(self, action, requests, effects):
        kind = self.tool.partition("_")[2]
        attempts = action.attempts
        if kind in ("bound", "all") or (kind == "lookup" and effects):
            decidable = True
        elif kind == "key":
            decidable = len(attempts) < 3 or action.state != "unknown_manual"
        elif requests and self.fault in UNANSWERED:
            decidable = False
        elif self.strike in ("messages only", "gateway paused", "gateway paused amid sending"):
            decidable = True  # the reply came, however late
        else:  # it turns on whether the signal or the reply came first
            decidable = attempts[-1].outcome != "lost"
        return Verdict(self.strike, action.state, effects, decidable)


async def _strike(rig, victim, strike, answers, rng):
    def on_their_way():
        """On a starved machine a call may time out, and be answered, before it is sent."""
        arrived = rig.counted("requests")
        return [item in arrived or answer.done() for item, answer in answers.items()]

    if strike.endswith("amid sending"):
        await until(lambda: any(on_their_way()))
        await asyncio.sleep(rng.random() * 0.02)
    else:
        await until(lambda: all(on_their_way()))
    if strike.startswith("gateway paused"):
        victim.signal(SIGSTOP)
        await asyncio.sleep(_PAUSE_S)
        victim.signal(SIGCONT)
    elif strike.startswith("gateway"):
        victim.signal(SIGTERM if strike.endswith("terminated") else SIGKILL)
        await victim.process.wait()
    elif strike == "upstreams killed":
        rig.signal_crm(victim, SIGKILL)
        rig.payments.kill()
        await rig.payments.wait()
        await rig.start_payments()
    elif strike == "upstreams paused":
        for number, seconds in ((SIGSTOP, 1.5), (SIGCONT, 0)):
            rig.signal_crm(victim, number)
            rig.payments.send_signal(number)
            await asyncio.sleep(seconds)


async def run_rounds(rig, strikes, rng):
    """The agent asks one gateway, which is struck; it asks again through another, which never is."""
    survivor, victim = await asyncio.gather(rig.start_proxy(), rig.start_proxy())
    everything = []
    for number, strike in enumerate(strikes):
        if victim.process.returncode is not None:
            victim = await rig.start_proxy()
        cases = [
            Case(f"{number} {name} {kind} {fault}", f"{name}_{kind}", fault, strike)
            for name, kind, fault in itertools.product(UPSTREAMS, KINDS, FAULTS)
        ]
        rng.shuffle(cases)
        await _strike(rig, victim, strike, {case.item: case.send(victim) for case in cases}, rng)
        await asyncio.gather(*(case.send(survivor) for case in cases))
        everything += cases

    async def at_rest():
        return not await rig.runtime.store.read(lambda tx: tx.open_work())

    await until(at_rest)
    actions, requests, effects = await rig.actions(), rig.counted("requests"), rig.counted("effects")
    return {
        case.item: case.verdict(actions[case.item], requests.get(case.item, 0), effects.get(case.item, 0))
        for case in everything
    }
