"""A user's folder, driven through the real command line and the real proxy."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

POINTSMAN = str(Path(sys.executable).with_name("pointsman"))
# Put before a proxy's or hook's command, so that the test is the person and not also the agent's client.
CLIENT = [sys.executable, "-S", str(Path(__file__).with_name("client_process.py"))]


class Project:
    def __init__(self, folder, program=POINTSMAN):
        self.folder, self.program = folder, program
        self.config = folder / "pointsman.yaml"

    def write(self, text):
        self.config.write_bytes(text.encode())

    def run(self, *args, status=0, env=None):
        done = subprocess.run(
            [self.program, *map(str, args)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    @asynccontextmanager
    async def proxy(self, *args, **options):
        command, *words = [*CLIENT, self.program, "proxy", *args]
        server = StdioServerParameters(command=command, args=words, cwd=self.folder, env=dict(os.environ))
        async with Client(server, cache=None, **options) as client:
            yield client


def about(result):
    return result.meta["pointsman/action"]


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")
