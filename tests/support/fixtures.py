"""Fixtures that meet the product as a user does: through its files, commands and upstreams."""

import time
from contextlib import AsyncExitStack

import pytest

from examples.stand_ins.hubspot import HubSpot
from examples.stand_ins.stripe import Stripe
from pointsman import Gateway
from tests.support.shop import Shop
from tests.support.terminal import Terminal, Tiny


@pytest.fixture
def cli(project):
    return Terminal(project.folder)


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path)


@pytest.fixture
def later(monkeypatch):
    """Moves this process's calendar on by some seconds."""

    def move(seconds):
        now = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now() + seconds * 10**9)

    return move


class Office:
    """A program with a shop's functions behind a gateway, and people at the command line."""

    def __init__(self, cli):
        self._cli, self.shop, self.stack = cli, Shop(), AsyncExitStack()

    async def open(self, policy, **team):
        self._cli.write(policy)
        await self._cli("init", "--as", "olga")
        for name, roles in team.items():
            await self._cli("people", "add", name, "--role", roles, "--yes")
        await self.restart()

    async def restart(self):
        await self.stack.aclose()
        self.gateway = await self.stack.enter_async_context(Gateway.open(self._cli.config))
        self.shop.register(self.gateway)

    async def refund(self, amount=10, order="A1", args=None, **options):
        args = {"order_id": order, "amount": amount} | (args or {})
        return await self.gateway.call("refund", args, **options)

    async def approve(self, subject, *words, **options):
        return await self._cli.data("approve", subject, "--yes", *words, **options)

    async def outcome(self, action):
        return await self.gateway.wait(action.id, wait=60)

    async def state(self, action):
        return (await self._cli.data("show", action.id))["state"]

    async def apply(self, policy, **options):
        self._cli.write(policy)
        return await self._cli("apply", "--yes", **options)

    @property
    def paid(self):
        return [refund["amount"] for refund in self.shop.refunds]


@pytest.fixture
async def office(cli):
    made = Office(cli)
    yield made
    await made.stack.aclose()


@pytest.fixture
def stripe():
    with Stripe() as server:
        yield server


@pytest.fixture
def hubspot():
    with HubSpot() as server:
        yield server


@pytest.fixture
async def opened(project):
    """Opens a gateway on a file with this text, which allows every write."""

    async def open_gateway(text):
        project.write(f"default: allow\nwait: 120s\n{text}")
        return await stack.enter_async_context(Gateway.open(project.config))

    async with AsyncExitStack() as stack:
        yield open_gateway
