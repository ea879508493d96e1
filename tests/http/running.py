"""A real `pointsman serve`, in front of a real MCP server."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from pointsman import Client
from pointsman.keys import tokens
from pointsman.keys.keys import Key
from tests.support.project import Project

CONFIG = f"""
upstreams:
  bank: {{command: [{json.dumps(sys.executable)}, {json.dumps(str(Path(__file__).with_name("bank.py")))}]}}
default: allow
tools:
  get_order: {{effect: read}}
  test_simple_text: {{effect: read}}
  test_error_handling: {{effect: read}}
  wire: {{passport_arg: passport}}
  refund:
    resource: args.order_id
    once_per: args.order_id
    secrets: [card]
    undo: {{tool: cancel_refund, args: {{refund_id: result.id}}}}
rules:
  - {{tool: [refund, deploy], when: args.amount > 100, then: gentle}}
  - {{tool: refund, when: args.amount > 500, then: steep}}
  - {{tool: refund, when: args.amount > 1000, then: deny, reason: Ask finance.}}
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return value


class Server(Project):
    """Its commands use a home of their own, so that one server can outlive a test."""

    def __init__(self, folder, extra="", config=CONFIG):
        super().__init__(folder)
        self.env = {"POINTSMAN_HOME": str(folder / "home")}
        self.write(config + extra)
        self.run("people", "add", "olga", "--role", "owner")

    def run(self, *args, env=None, **options):
        return super().run(*args, env=self.env | (env or {}), **options)

    def token(self, name, *options):
        return self.json("agents", "add", name, "--yes", *options)["token"]

    def remotely(self, *args, **options):
        """From a folder with no configuration and no store."""
        (self.folder / "laptop").mkdir(exist_ok=True)
        options["env"] = self.env | options.get("env", {})
        return Project(self.folder / "laptop").run(*args, "--server", self.url, **options)

    @contextmanager
    def serving(self, port=0):
        self.errors = self.folder / "serve.log"
        with self.errors.open("a") as errors:
            command = [self.program, "serve", "--port", str(port)]
            options = {"cwd": self.folder, "env": os.environ | self.env, "stderr": errors, "text": True}
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        try:
            listening = re.search(r"port (\d+)", self.process.stdout.readline())
            assert listening, self.errors.read_text()
            self.url = f"http://localhost:{listening[1]}"
            with httpx2.Client(base_url=self.url, timeout=60) as self.http:
                yield self
        finally:
            self.process.terminate()
            self.process.communicate(timeout=90)
        assert "Traceback" not in self.errors.read_text(), self.errors.read_text()

    def sign_in(self, key, signer=None, host=None, lasts_ms=60_000):
        """A person's token."""
        expires = round(time.time() * 1000) + lasts_ms
        claim = tokens.Claim(key.line, host or self.url.removeprefix("http://"), "default", expires)
        return tokens.personal_token(claim, (signer or key).sign)

    def enrolled(self, name, role):
        (key := Key()).save(path := self.folder / f"{name}.key")
        self.run("people", "add", name, "--role", role, "--key", path, "--yes")
        return key

    def client(self, token):
        return Client(self.url, token)

    def ask(self, token, method, path, headers=None, **options):
        return self.http.request(
            method, path, headers={"Authorization": f"Bearer {token}"} | (headers or {}), **options
        )

    @asynccontextmanager
    async def mcp(self, token, **options):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
            mcp.Client(
                streamable_http_client(f"{self.url}/mcp", http_client=http), cache=None, **options
            ) as client,
        ):
            yield client

    def paid(self, order):
        books = self.folder / "books.jsonl"
        payments = map(json.loads, books.read_text().splitlines() if books.exists() else ())
        return [payment for payment in payments if payment["order_id"] == order]
