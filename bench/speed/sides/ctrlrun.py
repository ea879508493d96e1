import os
from contextlib import asynccontextmanager
from pathlib import Path

import ctrlrun

POLICY = """
schema: ctrlrun.policy/v2
actions: {noop: {effect: "noop:{key}", decision: allow}}
"""


@asynccontextmanager
async def threads(location, tool):
    os.environ["CTRLRUN_STATE"] = location
    (policy := Path(location).with_name("ctrlrun.yaml")).write_text(POLICY)
    noop = ctrlrun.protect("noop", control=ctrlrun.Control.from_file(policy))(tool)

    def call(key):
        with ctrlrun.context(agent="agent"):
            return noop(key)

    yield call


@asynccontextmanager
async def tasks(location, tool):
    """It guards no coroutine. Blocking the loop spares it contention, and this tool takes no time."""
    async with threads(location, tool) as blocking:

        async def call(key):
            return blocking(key)

        yield call
