"""A gateway, a shop and a team, all in the test's own process."""

import asyncio
import time
from contextlib import AsyncExitStack
from functools import cached_property

from pytest import MonkeyPatch

from pointsman import Gateway
from pointsman.config.load import load_config
from pointsman.keys.keys import Key
from pointsman.ledger.entries import Halted
from pointsman.rules.governance import Activate, Enrol, Resume
from pointsman.rules.reviews import Vote
from pointsman.service.journal import Filter
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from tests.support.clock import Clock
from tests.support.shop import Shop

TEAM = {"olga": ["owner"], "piet": ["professional"], "pia": ["public"], "otto": ["owner", "professional"]}


async def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.02)


class World:
    """People act through a runtime of their own that has no tools, as the command line does."""

    def __init__(self, folder, store):
        self.path, self._store = folder / "pointsman.yaml", store
        self.shop, self.keys = Shop(), {}
        self.stack, self._gateways = AsyncExitStack(), AsyncExitStack()

    @cached_property
    def clock(self):
        return Clock(self.stack.enter_context(MonkeyPatch.context()))

    def write(self, policy):
        self.path.write_text(f"store: {self._store}\n{policy}", "utf-8")

    async def open(self, policy, team=TEAM):
        self.write(policy)
        self.service = PersonService(
            await self.stack.enter_async_context(Runtime.open(load_config(self.path)))
        )
        self.stack.push_async_callback(self.stop)
        for name, roles in team.items():
            await self.enrol(name, roles)
        await self.start()
        return self

    async def start(self):
        self.gateway = await self._gateways.enter_async_context(Gateway.open(self.path))
        self.shop.register(self.gateway)
        return self.gateway

    async def stop(self):
        await self._gateways.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def refund(self, amount=10, order="A1", args=None, **options):
        return await self.gateway.call(
            "refund", {"order_id": order, "amount": amount} | (args or {}), **options
        )

    def signed(self, review, person, verdict="pass", role=None, reason=""):
        roles = self.service.runtime.store.governance.people[person].roles
        role = role or next((each for each in review["waiting_for"] if each in roles), roles[0])
        vote = Vote(review["id"], review["digest"], person, role, verdict, reason)
        return self.keys[person].signed(vote, self.service.runtime.store.governance.origin)

    async def vote(self, subject, person="olga", verdict="pass", **options):
        return await self.service.vote(
            self.signed((await self.show(subject))["review"], person, verdict, **options)
        )

    async def approve(self, subject, *people):
        return [await self.vote(subject, person) for person in people or ["olga"]][-1]

    async def edit(self, subject, changes, person="olga"):
        preview = await self.service.preview_edit(subject, changes, person)
        return await self.service.vote(self.signed(preview["review"], person), changes)

    async def change(self, change, *people, **options):
        view = await self.service.propose(change, (people or ["olga"])[0], **options)
        return await self.approve(view["id"], *people) if view["state"] == "held" else view

    async def enrol(self, name, roles):
        key = Key()
        view = await self.change(Enrol(name=name, roles=tuple(roles), keys=(key.line,)))
        self.keys[name] = key
        return view

    async def apply(self, policy, *people):
        self.write(policy)
        active = (await self.service.governance())["policy"]
        return await self.change(
            Activate(policy=load_config(self.path).policy.document, replaces=active), *people
        )

    async def halt(self, scope="all"):
        return await self.service.halt(Halted(scope=scope, by="olga"))

    async def resume(self, scope="all", *people):
        halts = tuple(
            each["index"] for each in (await self.service.governance())["halts"] if each["scope"] == scope
        )
        return await self.change(Resume(scope=scope, halts=halts), *people)

    async def show(self, subject):
        return await self.service.show(subject)

    async def reaches(self, subject, state):
        async def there():
            self.last_seen = await self.service.runtime.store.read(lambda tx: tx.subject(subject))
            return self.last_seen.state == state

        try:
            await until(there)
        except AssertionError:
            raise AssertionError(
                f"{subject} is {self.last_seen.state}, not {state}: {self.last_seen.reason}"
            ) from None
        return await self.show(subject)

    async def log(self, **wanted):
        return (await self.service.log(0, Filter(**wanted)))[0]
