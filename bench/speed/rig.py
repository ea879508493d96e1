"""An installation whose one tool does nothing, and its commands. A negative argument is held for review."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

from pointsman import Gateway
from pointsman.keys.keys import Key

POLICY = """
default: allow
rules: [{when: args.n < 0, then: gentle}]
"""
CONFIG = "upstreams: {tools: {python: tools.py}}\nrequests_per_second: 1000000" + POLICY
POINTSMAN = [sys.executable, "-m", "pointsman"]


class Rig:
    def __init__(self, folder):
        self.folder, self.config, self.home = folder, folder / "pointsman.yaml", folder / "home"
        self.process_options = {"cwd": folder, "env": os.environ | {"POINTSMAN_HOME": str(self.home)}}

    @classmethod
    def made(cls, folder, config=CONFIG):
        (rig := cls(folder)).config.write_text(config)
        (folder / "tools.py").write_text("async def noop(n: int): ...\n")
        return rig

    def open(self):
        return Gateway.open(self.config)

    def run(self, *args):
        command = [*POINTSMAN, *args, "--json"]
        return json.loads(subprocess.check_output(command, **self.process_options))

    def enrol_owner(self):
        self.run("people", "add", "olga", "--role", "owner")

    def owners_key(self):
        [path] = self.home.glob("keys/*.key")
        return Key.load(path)

    async def hold_exactly(self, count):
        async with self.open() as gateway:
            for left_by_an_earlier_run in self.run("pending"):
                await gateway.withdraw(left_by_an_earlier_run["id"])
            for _ in range(count):
                assert (await gateway.call("noop", {"n": -1 - fresh_number()})).state == "held"

    @contextmanager
    def serving(self):
        """Yields the server's port and process ID."""
        command = [*POINTSMAN, "serve", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self.process_options) as process:
            try:
                yield int(re.search(r"port (\d+)", process.stdout.readline())[1]), process.pid
            finally:
                process.terminate()


def fresh_number():
    return int.from_bytes(os.urandom(6))


async def write(gateway):
    action = await gateway.call("noop", {"n": (number := fresh_number())}, key=f"k{number}")
    assert action.state == "succeeded" and not action.replayed, action
