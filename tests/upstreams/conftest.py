from contextlib import AsyncExitStack

import pytest

from examples.stand_ins.hubspot import HubSpot
from examples.stand_ins.stripe import Stripe
from pointsman import Gateway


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
