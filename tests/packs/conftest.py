import json

import pytest

from pointsman.engine import dispatch
from pointsman.rules.tools import Reply, ToolName
from tests.support.world import until

ALLOW = "rules: [{then: allow}]"


@pytest.fixture
def store_location():
    return ".pointsman/store.db"


class Packed:
    """One real server behind a gateway, with its pack."""

    def __init__(self, world, monkeypatch):
        self.world, self.lose, self.sent = world, None, 0
        send = dispatch.Dispatch._send

        async def lossy(attempt, args):
            lose, self.lose = self.lose, None
            if lose == "request":
                return Reply("lost")
            self.sent += 1
            reply = await send(attempt, args)
            return Reply("lost") if lose else reply

        monkeypatch.setattr(dispatch.Dispatch, "_send", lossy)

    async def open(self, pack, upstream, policy=ALLOW):
        upstreams = json.dumps({"it": upstream | {"pack": pack}})
        await self.world.open(f"upstreams: {upstreams}\n{policy}", team={"olga": ["owner"]})
        governance = await self.world.service.runtime.store.read(lambda tx: tx.governance)
        listed = governance.names.arguments["it"]
        unknown = [name for name in listed if not governance.policy.pack_of(ToolName(name, "it"))]
        assert unknown == [], "the pack does not recognise these tools"
        return self

    async def call(self, tool, lose=None, **args):
        """`lose` is "request" or "reply"."""
        self.lose = lose
        return await self.world.gateway.call(tool, args)

    async def undo(self, action):
        view = await self.world.service.undo(action.id, "olga")
        await self.world.approve(view["id"])
        store = self.world.service.runtime.store
        await until(lambda: store.read(lambda tx: not tx.action(view["id"]).unfinished))
        undone = await self.world.show(view["id"])
        assert undone["state"] == "succeeded", undone["reason"]


@pytest.fixture
def packed(world, monkeypatch):
    return Packed(world, monkeypatch)
