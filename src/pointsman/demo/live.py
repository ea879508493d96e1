"""The console on sample traffic. The agents, the shop and the other reviewers are scripted."""

import asyncio
import itertools
import random
import signal
import sys
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pointsman.config.load import load_config
from pointsman.demo.live_shop import POLICY, Shop
from pointsman.demo.scene import Scene
from pointsman.gateway import Gateway
from pointsman.http.app import serving
from pointsman.keys.keys import Key
from pointsman.rules.errors import PointsmanError
from pointsman.rules.governance import Enrol
from pointsman.rules.reviews import Verdict, Vote
from pointsman.service.links import sign_in_link
from pointsman.service.people import PersonService
from pointsman.service.tenants import Tenants

VISITOR, OWNER, PROFESSIONAL = "you", "olga-scripted", "piet-scripted"
_TEAM = {VISITOR: "owner", OWNER: "owner", PROFESSIONAL: "professional"}
_REASONS = ("Arrived damaged", "Charged twice", "Never delivered", "Wrong size", "Cancelled in time")
_LEFT_TO_VISITOR = 4
_PAUSE_S = 4


class Traffic:
    def __init__(self, tenants: Tenants, gateway: Gateway) -> None:
        self.tenants, self.gateway, self.service = (
            tenants,
            gateway,
            PersonService(tenants.runtimes["default"]),
        )
        self.shop, self.keys = Shop(), {name: Key() for name in _TEAM}
        self._random, self._numbers = random.Random(7), itertools.count(1041)
        for tool in self.shop.tools():
            gateway.tool(tool)

    @classmethod
    @asynccontextmanager
    async def open(cls, scene: Scene) -> AsyncIterator["Traffic"]:
        scene.write("pointsman.yaml", POLICY)
        async with (
            Gateway.open(scene.config) as gateway,
            Tenants.open(load_config(scene.config), works=False) as tenants,
            serving(tenants, "127.0.0.1", 0),
        ):
            traffic = cls(tenants, gateway)
            for name in (OWNER, PROFESSIONAL, VISITOR):
                change = Enrol(name=name, roles=(_TEAM[name],), keys=(traffic.keys[name].line,))
                if (view := await traffic.service.propose(change, OWNER))["state"] == "held":
                    await traffic.vote(view["id"], OWNER)
            yield traffic

    @property
    def _origin(self) -> str:
        return self.service.runtime.store.governance.origin

    def link(self) -> str:
        return sign_in_link(self.tenants.url, self._origin, self.keys[VISITOR])

    async def vote(self, subject: str, name: str, verdict: Verdict = "pass", reason: str = "") -> None:
        if (review := (await self.service.show(subject))["review"]) is None:
            return
        vote = Vote(review["id"], review["digest"], name, _TEAM[name], verdict, reason)
        await self.service.vote(self.keys[name].signed(vote, self._origin))

    async def refund(self, amount: int, order: str = "") -> str:
        order, reason = order or f"A-{next(self._numbers)}", self._random.choice(_REASONS)
        agent = self._random.choice(("support-bot", "support-bot", "billing-bot"))
        args = {"order_id": order, "amount": amount, "reason": reason}
        return (await self.gateway.call("refund", args, agent=agent)).id or ""

    async def email(self) -> str:
        args = {"to": f"customer{next(self._numbers)}@example.com", "subject": "Your refund is on its way"}
        return (await self.gateway.call("send_email", args, agent="support-bot")).id or ""

    async def plan(self, amount: int, order: str, task: str | None = None) -> str:
        steps: list[dict[str, Any]] = [
            {"id": "pay", "tool": "refund", "args": {"order_id": order, "amount": amount}},
            {"id": "close", "tool": "close_ticket", "args": {"ticket": f"T-{order[2:]}"}},
        ]
        expect = [{"tool": "get_order", "args": {"order_id": order}, "that": f"result.refunded == {amount}"}]
        plan = {"title": f"Refund order {order} and close its ticket", "steps": steps, "expect": expect}
        return (await self.gateway.plan(plan, agent="support-bot", task=task)).id

    async def opening(self) -> None:
        """One of each thing that the console can show."""
        for amount in (42, 18, 75, 9900):
            await self.refund(amount)
        self.shop.loses_reply = True
        await self.refund(64)
        task = await self.plan(480, "A-1007")
        await self.vote(task, OWNER, "turn_back", "Only one of the two items came back.")
        await self.plan(240, "A-1007", task)
        await self.vote(task, OWNER)
        await self.gateway.task(task, agent="support-bot")
        self.shop.loses_reply = True
        await self.email()
        await self.vote(await self.refund(850), PROFESSIONAL, reason="The carrier confirms the loss.")
        await self.gateway.call("set_price", {"sku": "LAMP-204", "price": 39.5}, agent="pricing-bot")
        await self.plan(320, "A-1012")

    async def tick(self) -> None:
        luck = self._random.random()
        if luck < 0.2:
            await self.refund(self._random.randrange(120, 900, 5))
        elif luck < 0.25:
            await self.refund(self._random.randrange(2100, 9000, 50))
        elif luck < 0.45:
            await self.email()
        else:
            self.shop.loses_reply = luck > 0.95
            await self.refund(self._random.randrange(5, 100))
            self.shop.loses_reply = False
        await self._review()

    async def _review(self) -> None:
        """The scripted owner only keeps the inbox short, and leaves the oldest requests to the visitor."""
        held = [
            each
            for each in await self.service.pending()
            if each["kind"] == "action" and each["state"] == "held"
        ]
        for place, view in enumerate(held):
            if view["review"] and "professional" in view["review"]["waiting_for"]:
                await self.vote(view["id"], PROFESSIONAL)
            elif _LEFT_TO_VISITOR <= place < len(held) - 1:
                await self.vote(view["id"], OWNER, "pass" if self._random.random() < 0.8 else "turn_back")


async def scenario(scene: Scene) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with Traffic.open(scene) as traffic:
        await traffic.opening()
        scene.say(
            "The gateway and the console are real. The agents, the shop and the other reviewers are scripted."
        )
        scene.say(f"This link signs you in as an owner, once:\n\n  {traffic.link()}\n\nCtrl-C ends the demo.")
        if sys.stdout.isatty():
            await asyncio.to_thread(webbrowser.open, traffic.link())
        while not stop.is_set():
            with suppress(PointsmanError):  # the visitor may have halted everything, or voted first
                await traffic.tick()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _PAUSE_S)
