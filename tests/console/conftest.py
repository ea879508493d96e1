from contextlib import asynccontextmanager

import httpx2
import pytest

from pointsman.config.load import load_config
from pointsman.http.app import serving
from pointsman.service.links import invitation, sign_in_link
from pointsman.service.tenants import Tenants
from tests.support.browser import chromium, new_page
from tests.support.shop import CONTRACTS

POLICY = f"""{CONTRACTS}    secrets: [card]
default: gentle
rules:
  - {{tool: refund, when: args.amount < 10, then: allow}}
  - {{tool: refund, when: args.amount >= 500, then: medium, reason: Large refunds need two people.}}
  - {{tool: refund, when: args.amount >= 5000, then: steep}}
  - {{tool: refund, when: args.amount >= 50000, then: deny, reason: That goes to finance.}}
"""
TEAM = {"olga": ["owner"], "piet": ["professional"], "pia": ["public"], "vera": ["viewer"]}
both_stores = pytest.mark.parametrize("store_location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def store_location(request):
    if getattr(request, "param", "sqlite") == "sqlite":
        return ".pointsman/store.db"
    return request.getfixturevalue("postgres").new_database()


class Console:
    """A real server beside a world, and ways into it."""

    def __init__(self, world):
        self.world = world

    async def open(self, policy=POLICY, port=0):
        stack = self.world.stack
        await self.world.open(policy, TEAM)
        self.tenants = await stack.enter_async_context(
            Tenants.open(load_config(self.world.path), works=False)
        )
        await stack.enter_async_context(serving(self.tenants, "127.0.0.1", port))
        self.url, self._browser = self.tenants.url, None
        return self

    def link(self, name):
        return sign_in_link(
            self.url, self.world.service.runtime.store.governance.origin, self.world.keys[name]
        )

    async def invite(self, name, roles=None, lasts_ms=3_600_000):
        roles = roles or TEAM.get(name, ["owner"])
        change, link = invitation(self.url, name, roles, lasts_ms)
        await self.world.change(change)
        return link

    async def client(self, name=None):
        client = httpx2.AsyncClient(base_url=self.url, timeout=60, trust_env=False)
        await self.world.stack.enter_async_context(client)
        if name:
            await client.post("/console/link", json={"secret": self.link(name).partition("#")[2]})
            client.headers["x-csrf"] = (await client.get("/")).text.split('data-csrf="')[1].split('"')[0]
        return client

    async def page(self, name=None, passkey=False, **options):
        """A browser, signed in by a link or, with `passkey`, by accepting an invitation."""
        self._browser = self._browser or await self.world.stack.enter_async_context(chromium())
        page = await self.world.stack.enter_async_context(
            _faultless(await new_page(self._browser, base_url=self.url, **options))
        )
        if name:
            await page.goto(await self.invite(name) if passkey else self.link(name))
            if passkey:
                await page.get_by_role("button", name="Create a passkey").click()
            await page.wait_for_selector("#inbox")
            await page.wait_for_load_state()
        return page

    async def ballot(self, subject, **fields):
        review = (await self.world.show(subject))["review"]
        return {
            "review": review["id"],
            "digest": review["digest"],
            "role": "owner",
            "verdict": "pass",
        } | fields


@asynccontextmanager
async def _faultless(page):
    yield page
    assert page.faults == []


@pytest.fixture
async def console(world):
    return await Console(world).open()
