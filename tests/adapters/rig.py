"""A user's folder with one program in it, and a person who reviews."""

import json
import os
import signal
import subprocess
import sys

from tests.support.outside import ROOT
from tests.support.project import Project

CONFIG = """
wait: 60s
default: allow
tools:
  find_refunds: {effect: read}
  refund:
    lookup:
      tool: find_refunds
      args: {order_id: args.order_id}
      found: size(result) > 0
      value: result[0]
rules:
  - {tool: refund, when: args.amount > 100, then: gentle}
  - {tool: refund, when: args.amount > 1000, then: deny, reason: Ask finance.}
"""
NO_UPLOADS = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


class Rig(Project):
    def __init__(self, folder, script, python=sys.executable, config=CONFIG):
        super().__init__(folder)
        self._command = [python, "-m", f"tests.adapters.programs.{script}"]
        self.env = {}
        self.write(config)

    def enrol(self):
        self.run("people", "add", "olga", "--role", "owner")

    def start(self, *args):
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}
        return subprocess.Popen(
            [*self._command, *map(str, args)],
            cwd=self.folder,
            env=os.environ | NO_UPLOADS | paths | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0):
        try:
            out, errors = process.communicate(timeout=200)
        finally:
            process.kill()
        assert process.returncode == status, errors
        return [json.loads(line) for line in out.splitlines()]

    def play(self, *args):
        return self.finish(self.start(*args))

    def killed_after_effect(self, *args):
        (self.folder / "kill-after-effect").touch()
        self.finish(self.start(*args), -signal.SIGKILL)

    def paid(self):
        books = self.folder / "books.jsonl"
        return (
            [json.loads(line)["amount"] for line in books.read_text().splitlines()] if books.exists() else []
        )
