"""A project folder behind the real filesystem and git servers, with their packs."""

import json
import subprocess
import sys
from pathlib import Path

from pointsman.engine import rewind
from tests.support.outside import node_program, program
from tests.support.world import until

GIT_SERVER = str(Path(sys.executable).with_name("mcp-server-git"))


class Workshop:
    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        folder.mkdir()

    async def open(self, policy="rules: [{then: allow}]", with_git=False):
        upstreams = {
            "files": {
                "command": [node_program("mcp-server-filesystem"), str(self.folder)],
                "pack": "filesystem",
            }
        }
        if with_git:
            self.git("init", "-q", "-b", "main")
            self.git("config", "user.name", "Olga")
            self.git("config", "user.email", "olga@example.com")
            self.git("commit", "-qm", "first", "--allow-empty")
            upstreams["git"] = {"command": [GIT_SERVER, "-r", str(self.folder)], "pack": "git"}
        await self.world.open(f"upstreams: {json.dumps(upstreams)}\n{policy}")
        return self

    def git(self, *words):
        return subprocess.check_output([program("git"), "-C", self.folder, *words], text=True)

    async def call(self, tool, **args):
        at = {"repo_path": str(self.folder)} if tool.startswith("git_") else {}
        return await self.world.gateway.call(tool, args | at)

    def tree(self):
        """Each file's bytes and mode, and each folder."""
        paths = (path for path in self.folder.rglob("*") if ".git" not in path.parts)
        return {
            path.relative_to(self.folder).as_posix(): path.is_file()
            and (path.read_bytes(), path.stat().st_mode)
            for path in paths
        }

    async def foresee(self):
        ctx = self.world.gateway._runtime.ctx
        actions = await ctx.store.read(lambda tx: list(tx.actions()))
        return await rewind.foresee(ctx, list(filter(rewind.stands, actions))[::-1])

    async def rewound(self, proposal):
        """The steps, once it is over."""
        store = self.world.gateway._runtime.ctx.store
        await until(lambda: store.read(lambda tx: tx.subject(proposal).due is None))
        return await store.read(lambda tx: rewind.progress(tx, tx.subject(proposal)))

    async def rewind(self, *people):
        foreseen = await self.foresee()
        if change := rewind.change_for(foreseen):
            steps = await self.rewound((await self.world.change(change, *people))["id"])
            assert [step for step in steps if step.left] == []
        return {step.action.id for step in foreseen if step.left}
