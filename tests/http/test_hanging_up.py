"""A result that never reached its caller over HTTP is still owed to it."""

import asyncio
from contextlib import suppress

import httpx2
import pytest

from pointsman.config.load import load_config
from pointsman.http.app import serving
from pointsman.keys.tokens import token_digest
from pointsman.rules.governance import EnrolAgent
from pointsman.service.tenants import Tenants
from tests.support.world import until

MODULE = """
import asyncio

async def pay():
    await asyncio.sleep(0.6)
    return "paid"
"""
BODIES = {
    "/v1/actions": {"tool": "pay"},
    "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay"}},
}
HEADERS = {"Authorization": "Bearer token", "Accept": "application/json, text/event-stream"}


@pytest.fixture
def store_location():
    return ".pointsman/store.db"


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_client_that_timed_out_gets_the_result_when_it_asks_again(world, path, hangs_up):
    world.path.with_name("till.py").write_text(MODULE)
    await world.open(
        "upstreams: {till: {python: till.py}}\ndefault: allow\ntools: {pay: {repeat_window: 1ms}}"
    )
    await world.change(EnrolAgent(name="bot", tools=("*",), token=token_digest("token")))
    async with (
        Tenants.open(load_config(world.path)) as tenants,
        serving(tenants, "127.0.0.1", 0),
        httpx2.AsyncClient(base_url=tenants.url, headers=HEADERS, timeout=60) as http,
    ):
        first = asyncio.create_task(http.post(path, json=BODIES[path]))
        await until(lambda: world.log(state="running"))
        with suppress(asyncio.CancelledError):
            hangs_up and first.cancel()
            await first
        await until(lambda: world.log(state="succeeded"))
        await asyncio.sleep(0.01)
        assert "paid" in (await http.post(path, json=BODIES[path])).text
    assert len(await world.log(state="succeeded")) == (1 if hangs_up else 2)
