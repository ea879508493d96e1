"""Where a notification goes: a signed webhook, Slack, or a local command."""

import asyncio
import base64
import hmac
import html
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import httpx2

from pointsman.config.load import Config
from pointsman.config.programs import find_program
from pointsman.config.server import NotifySpec, check_url
from pointsman.core.errors import Mistake
from pointsman.core.text import shorten, visible
from pointsman.ledger.note import b64

TIMEOUT_S = 15
HEADLINES = {
    "held": "Waits for review",
    "finished": "Finished",
    "unknown": "Outcome needs a person",
    "blocked": "Blocked",
    "halted": "Halted",
    "handoff": "Handed on",
}


class Undelivered(Exception):
    """Its message never holds the URL, which is a secret."""


def _signing_key(secret: str) -> bytes:
    """Empty for one that cannot be used."""
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        return b""


def _signed_headers(secret: str, event: dict[str, Any], body: bytes) -> dict[str, str]:
    """As Standard Webhooks has them. The ID is the same on every retry."""
    message_id, sent = f"{event['ledger'].rpartition('/')[2]}-{event['index']}", str(int(time.time()))
    signature = hmac.digest(_signing_key(secret), f"{message_id}.{sent}.".encode() + body, "sha256")
    return {"webhook-id": message_id, "webhook-timestamp": sent, "webhook-signature": f"v1,{b64(signature)}"}


def _slack_message(event: dict[str, Any]) -> dict[str, Any]:
    """With & < > escaped and markup off, an agent's text can mention and link nothing."""
    lines = [
        f"{HEADLINES[event['event']]}: {event['summary']} ({event['id'] or 'halt'}, {event['state']})",
        event["reason"],
    ]
    text = "\n".join(html.escape(visible(shorten(line, 1000)), quote=False) for line in lines if line)
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": {"type": "plain_text", "text": text[:3000], "emoji": False}}
    ]
    if event["url"]:
        blocks.append(
            {"type": "section", "text": {"type": "mrkdwn", "text": f"<{html.escape(event['url'])}|Open it>"}}
        )
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


class Target:
    def __init__(self, spec: NotifySpec, folder: Path) -> None:
        self.spec, self._folder = spec, folder
        self.on, self.identity = spec.on, (spec.webhook, spec.slack, spec.command, spec.on)
        self._http: httpx2.AsyncClient | None = None

    async def deliver(self, event: dict[str, Any]) -> None:
        message = _slack_message(event) if self.spec.slack else {"format": "pointsman.event/1"} | event
        body = json.dumps(message).encode()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await (self._run(self.spec.command, body) if self.spec.command else self._post(event, body))
        except (TimeoutError, OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Undelivered(type(error).__name__) from None

    async def _post(self, event: dict[str, Any], body: bytes) -> None:
        self._http = self._http or httpx2.AsyncClient(timeout=None)
        headers = _signed_headers(self.spec.secret, event, body) if self.spec.secret else {}
        url = self.spec.webhook or self.spec.slack or ""
        async with self._http.stream(
            "POST", url, content=body, headers=headers | {"content-type": "application/json"}
        ) as reply:
            if not reply.is_success:
                raise Undelivered(f"status {reply.status_code}")

    async def _run(self, command: list[str], body: bytes) -> None:
        program = find_program(command[0], self._folder, os.environ.get("PATH", ""))
        # Its output is dropped, because in a proxy standard output is the MCP connection.
        process = await asyncio.create_subprocess_exec(
            program, *command[1:], cwd=self._folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )
        try:
            await process.communicate(body + b"\n")
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise Undelivered(f"exit status {process.returncode}")

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()


def targets_of(config: Config) -> list[Target]:
    specs: list[NotifySpec] = config.expanded("notify")
    with config.file.located():
        for number, spec in enumerate(specs):
            if spec.slack is not None:
                check_url(("notify", number, "slack"), spec.slack)
            if spec.webhook is not None:
                check_url(("notify", number, "webhook"), spec.webhook)
                if not _signing_key(spec.secret or ""):
                    raise Mistake(("notify", number, "secret"), "it is empty, or not base64 after whsec_.")
    return [Target(spec, config.folder) for spec in specs]
