"""One history: agents, people and several gateways, through a storm and the calm after it."""

import asyncio
from contextlib import suppress
from random import Random

from bench.simulation.bank import Bank
from bench.simulation.database import Link
from bench.simulation.processes import Process, Scheduler
from bench.simulation.setting import KINDS, LOG_KEY, PEOPLE, enact, setting, vote_on
from bench.simulation.weather import STORM_S, Weather
from pointsman.core.actions import ActionRecord
from pointsman.core.changes import Activate, Resolve, Resume, Revoke
from pointsman.core.errors import Mistake, Refused, StoreUnavailable
from pointsman.core.reviews import open_roles
from pointsman.core.tools import Reply
from pointsman.engine import calls, halts
from pointsman.engine.context import Context
from pointsman.engine.engine import Engine
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.proofs.checkpoints import Checkpoints
from pointsman.engine.proofs.live_store import verify_store
from pointsman.engine.requests import Request
from pointsman.engine.results import seal_reply
from pointsman.engine.reviews import proposals, voting
from pointsman.engine.undo import order_undo
from pointsman.ledger.entries import Halted
from pointsman.store.store import DEFAULT_TENANT, Store

_BLACKOUT_S, _LONGEST_CALM_S = 16.0, 60.0
_LONGEST_BACKOFF_S = 1.1
# A task may rest while one of its steps is held, or while it is blocked and an outcome is unknown.
_OPEN_WORK = """SELECT 1 FROM subjects s WHERE due IS NOT NULL AND state != 'held'
AND NOT (state = 'blocked' AND EXISTS (SELECT 1 FROM subjects WHERE state = 'unknown_manual'))
AND NOT EXISTS (SELECT 1 FROM subjects
    WHERE state = 'held' AND instr(body, '"task":"t' || s.position || '-'))"""


class History:
    def __init__(self, seed, kind=None):
        rng = self.rng = Random(seed)
        drawn = rng.choice((*KINDS, "lookup, bound"))  # twice, since most can go wrong there
        self.setting = setting(kind or drawn, *(rng.random() < p for p in (0.5, 0.25, 0.15)))
        self.scheduler = Scheduler()
        self.weather = Weather(rng, self.scheduler, self._crash)
        self.bank = Bank(rng, self.scheduler, self.weather, self.setting)
        self.bank.lookups_work = rng.random() > 0.03
        self.one_host = rng.random() < 0.85  # otherwise no death can be proved
        self.blackout = rng.random() < (0.4 if self.setting.kind == "short key" else 0.04)
        self.gateways, self.people = {}, Process(self.scheduler, "people")
        self.answers, self.guessed = [], set()  # the latter: orders on which a person ruled without knowing
        self.keyed, self.plans = set(), {}
        self.payee_changed = self.decided_by_people_from = None
        self._quiet_from, self._dark_until = STORM_S, 0.0

    def run(self):
        """Returns whether all came to rest."""
        rng = self.rng
        self.people.start(self._open_desk)
        for _ in range(rng.choice((1, 2, 2, 3))):
            self._start_gateway()
        for number in range(rng.choice((1, 2, 2, 3))):
            (self._intend_plan if rng.random() < 0.12 else self._intend_payment)(f"o{number}")
        self._schedule_disturbances()
        if not self._come_to_rest():
            return False
        self.decided_by_people_from = self.setting.memory.size()
        while self.setting.memory.rows("SELECT 1 FROM subjects WHERE state = 'unknown_manual'"):
            self.people.start(self._person, self._resolve_truthfully)
            self._quiet_from = self.scheduler.now + 2
            if not self._come_to_rest():
                return False
        return True

    def _come_to_rest(self):
        scheduler = self.scheduler
        while scheduler.now < _LONGEST_CALM_S:
            paused = (process.paused_until for process in self.gateways if not process.dead)
            busy_until = max(
                self._quiet_from, self.bank.busy_until + 0.1, max((STORM_S, *paused)) + _LONGEST_BACKOFF_S
            )
            if scheduler.now >= busy_until and not self.setting.memory.rows(_OPEN_WORK):
                return True
            scheduler.run_until(max(busy_until, scheduler.now + 0.25))
        return False

    def verify(self):
        """What `pointsman verify` finds wrong with the ledger and the tables."""

        async def sign_and_verify():
            await Checkpoints(self.desk.store, lambda: LOG_KEY).sign()
            return (await verify_store(self.desk.store)).failures()

        for process in self.gateways:
            process.dead = True
        done = self.people.create_task(sign_and_verify())
        self.scheduler.run_until(self.scheduler.now)
        return done.result()

    def _at(self, when, function, *args):
        self._quiet_from = max(self._quiet_from, when + 0.1)
        self.bank.process.call_at(when, function, *args)

    # Gateways

    def engine_in(self, process, weather, signs=False):
        link = Link(self.setting.memory, process, weather)
        store = Store(link, DEFAULT_TENANT, self.setting.secret, self.rng.randbytes)
        store.governance = self.setting.governance  # as if it had read that much of the ledger
        ctx = Context(store, process.name, lease_ms=1000, wait_s=1.0, poll_s=0.3, is_dead=self._is_dead)
        return Engine(ctx, lambda: LOG_KEY if signs else None)

    def _is_dead(self, sender):
        return self.one_host and any(each.dead and each.name == sender for each in self.gateways)

    def _start_gateway(self):
        async def work():
            engine = self.gateways[process] = self.engine_in(process, self.weather, self.rng.random() < 0.1)
            engine.ctx.catalog.replace("bank", self.bank.tools(process))
            with suppress(StoreUnavailable):
                await engine.keeper.catch_up()
            engine.start()

        if self.scheduler.now >= self._dark_until:
            process = Process(self.scheduler, f"gateway{len(self.gateways)}")
            self.gateways[process] = None
            process.start(work)

    def _crash(self, process):
        process.dead = True
        self._at(self.scheduler.now + self.rng.random(), self._start_gateway)

    def _black_out(self):
        for process in self.gateways:
            process.dead = True
        self._dark_until = self.scheduler.now + _BLACKOUT_S
        self._at(self._dark_until, self._start_gateway)

    def _through_a_gateway(self, work, *args):
        async def run():
            with suppress(StoreUnavailable, Refused):
                await work(self.gateways[process], *args)

        if live := [process for process, engine in self.gateways.items() if engine and not process.dead]:
            process = self.rng.choice(live)
            process.start(run)

    # Agents

    def _moments(self, most):
        first = self.rng.uniform(0.01, 1.0)
        spread = self.rng.choice((0.02, 1.0, STORM_S))
        return [first + self.rng.random() * spread * (n > 0) for n in range(self.rng.randint(1, most))]

    def _payment(self, order):
        amount = self.rng.choice((2, 2, 2, 8, 8, 8, 8, 30, 35, 45, 95))
        return {"order": order, "amount": amount, "account": self.rng.choice("ab")}

    def _intend_payment(self, order):
        """One payment that an agent wants, and asks for several times."""
        rng, args = self.rng, self._payment(order)
        way = "reworded" if "once_per" in self.setting.contracts["pay"] else ""
        way = rng.choice(("key", way, way))
        if way == "key":
            self.keyed.add(order)
        for number, moment in enumerate(self._moments(3)):
            request = Request(tool="pay", args=args, agent="a", key=order if way == "key" else None)
            if way == "reworded" and number:
                reworded = args | {"note": number}
                request = Request(tool="pay", args=reworded, agent=rng.choice("ab"), key=f"{order} {number}")
            self._at(moment, self._through_a_gateway, self._call, request)
        self._schedule_reviews(args["amount"])

    async def _call(self, engine, request):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.rng.random() * 0.1 if self.rng.random() < 0.15 else None):
                self.answers.append((request, await calls.call(engine.ctx, request)))

    def _intend_plan(self, name):
        rng = self.rng
        orders = self.plans[name] = [f"{name}.{n}" for n in range(rng.randint(2, 3))]
        steps = [
            {
                "id": f"s{n}",
                "tool": "pay",
                "args": self._payment(order) | {"amount": rng.choice((2, 2, 2, 12))},
            }
            for n, order in enumerate(orders)
        ]
        ending = rng.choice(("as planned", "declined", "not as expected"))
        if ending == "declined":
            self.bank.declines.add(orders[-1])
        that = "result == 2" if ending == "not as expected" else "result == 1"
        expect = [{"tool": "standing", "args": {"order": orders[0]}, "that": that}]
        request = PlanRequest({"title": name, "steps": steps, "expect": expect}, "a", key=name)
        for moment in self._moments(2):
            self._at(moment / 2, self._through_a_gateway, self._submit, request)
        self._schedule_reviews(max(step["args"]["amount"] for step in steps))

    async def _submit(self, engine, request):
        with suppress(Mistake):  # its watched value could not be read
            await submit_plan(engine.ctx, request)

    # People

    async def _open_desk(self):
        self.desk = self.engine_in(self.people, Weather(self.rng, self.scheduler))

    async def _person(self, work):
        with suppress(Refused):
            await self.desk.store.write(work)
        # The command line does this too, but may be killed first.
        if self.desk.store.governance.at != self.setting.governance.at and self.rng.random() < 0.3:
            await self.desk.keeper.reconsider_open_work()

    def _person_at(self, when, work):
        self._at(when, self.people.start, self._person, work)

    def _schedule_reviews(self, amount):
        for _ in range(3 if amount > 10 else 0):
            self._person_at(self.rng.uniform(0.3, STORM_S + 1), self._review)

    def _review(self, tx):
        rng = self.rng
        for subject in tx.waiting():
            if subject.state != "held":
                continue
            luck, roles = rng.random(), open_roles(subject.review, tx.governance.people)
            person = rng.choice([name for name, role in PEOPLE.items() if role in roles] or ["olga"])
            if luck < 0.2 and isinstance(subject, ActionRecord) and subject.call.tool.name == "pay":
                changes = {"amount": rng.choice((5, 20, 50, 60))}
                entry, _ = voting.draft_edit(tx, subject.id, changes, person)
                voting.edit(tx, changes, vote_on(entry, person), attested=True)
            else:
                verdict = "pass" if luck < 0.93 else rng.choice(("turn_back", "depot"))
                voting.cast(tx, vote_on(subject, person, verdict), attested=True)

    def _schedule_disturbances(self):
        rng, contract = self.rng, self.setting.contracts["pay"]

        def sometimes(chance):
            return [rng.uniform(0.2, STORM_S + 0.5)] if rng.random() < chance else []

        for when in sometimes(0.15):
            scope = rng.choice(("all", "agent:a", "tool:pay"))
            self._person_at(when, lambda tx, scope=scope: halts.halt(tx, Halted(scope=scope, by="olga")))
            if rng.random() < 0.7:
                self._person_at(when + rng.choice((0.05, 1.0)), self._resume)
                self._schedule_reviews(100)
        for when in sometimes(0.12):
            self._person_at(when, self._tighten_policy)
        for when in sometimes(0.12):
            self._person_at(when, lambda tx: enact(tx, Revoke(name=rng.choice(("otto", "piet")))))
        for when in sometimes(0.5 * ("watch" in contract)):
            self._at(when, self._change_payee)
        for when in sometimes(0.08):
            self._person_at(when + 0.5, self._guess)
        for when in sometimes(0.3):  # as when a person opens a server's console
            self._at(when, self._through_a_gateway, lambda engine: engine.keeper.catch_up())
        for when in sometimes(0.15 * bool(self.keyed)) * 2:
            self._at(when + rng.random(), self.people.start, self._order_undo)
        if self.blackout:
            self._at(rng.uniform(0.2, STORM_S), self._black_out)

    def _resume(self, tx):
        for scope in dict.fromkeys(halt.scope for halt in tx.governance.halts.values()):
            enact(tx, Resume(scope=scope, halts=tx.governance.halts_of(scope)))

    def _tighten_policy(self, tx):
        enact(tx, Activate(policy=self.setting.policies[1], replaces=tx.governance.policy.digest))

    def _change_payee(self):
        self.bank.payee, self.payee_changed = "mallory", self.setting.memory.size()

    async def _order_undo(self):
        def undoable(tx):
            done = tx.select("kind = 'a' AND state = 'succeeded'")
            return [a for a in done if a.call.tool.name == "pay" and _order_of(tx, a) in self.keyed]

        for action in await self.desk.store.read(undoable):
            with suppress(Refused):
                undo = await order_undo(self.desk.ctx, action.id, "olga")
                if undo.state == "held":
                    await self.desk.vote(vote_on(undo, "olga"), attested=True)

    def _guess(self, tx):
        for action in tx.select("state IN ('in_doubt', 'unknown_manual')"):
            self.guessed.add(_order_of(tx, action))
            enact(tx, Resolve(action=action.id, seen=action.last, happened=False))

    def _resolve_truthfully(self, tx):
        for action in tx.select("state = 'unknown_manual'"):
            rows = self.bank.effects(action.call.tool.name, _order_of(tx, action))
            digest, values = seal_reply(tx, Reply("ok", rows[0]), {}, []) if rows else ("", None)
            change = Resolve(action=action.id, seen=action.last, happened=bool(rows), result=digest)
            proposal = proposals.propose(tx, change, "olga", values=values)
            voting.cast(tx, vote_on(proposal, "olga"), attested=True)


def _order_of(tx, action):
    return tx.values(action.values_at)["args"].value["order"]
