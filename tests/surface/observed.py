"""Public names that no type or table lists, collected by using the product and watching what it does.

A new name is noticed only where one of these uses meets it.
"""

import asyncio
import json
import os
import re
import socket
import sys
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock, patch

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from pointsman import Client, Gateway, PointsmanError
from pointsman.cli.main import program
from pointsman.config.load import load_config
from pointsman.config.upstreams import HttpSpec, HttpToolSpec
from pointsman.extensions.kubernetes.webhook import AGENT_LABEL, POLICY_ANNOTATION
from pointsman.extensions.sandbox import lab
from pointsman.extensions.sandbox.settings import SandboxSpec
from pointsman.keys.keys import Key
from pointsman.keys.tokens import Claim
from pointsman.ledger.entries import Halted
from pointsman.ledger.proof import Attestation
from pointsman.rules.governance import Redeem
from pointsman.rules.reviews import Vote
from pointsman.service import links
from pointsman.service.production import hazards
from pointsman.upstreams.python import ENTRY_POINTS
from pointsman.upstreams.rest import HttpApi
from tests.http.running import Server, eventually
from tests.support.project import about

_KEEPS_EVENT = [sys.executable, "-c", "import sys; open('events.jsonl', 'a').write(sys.stdin.read() + '\\n')"]


def observed():
    seen = {f"entry-points {ENTRY_POINTS}", f"label {AGENT_LABEL}", f"label {POLICY_ANNOTATION}"}
    for use in (_server, _commands, _failures, _statements, _upstreams):
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, POINTSMAN_HOME=f"{folder}/home"):
            seen.update(use(Path(folder)))
    return seen


def metric_names(page):
    return {family.name for family in text_string_to_metric_families(page)}


@contextmanager
def _silent_port():
    """A port of our own, on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _server(folder):
    server = Server(
        folder, f"telemetry: {{file: otel.jsonl}}\nnotify: [{{command: {json.dumps(_KEEPS_EVENT)}}}]"
    )
    token, events = server.token("support"), folder / "events.jsonl"
    with server.serving():
        yield from asyncio.run(_over_mcp(server, token))
        held, _denied = (
            server.ask(token, "POST", "/v1/actions", json={"tool": "refund", "args": args}).json()
            for args in ({"order_id": "held", "amount": 200}, {"order_id": "denied", "amount": 2000})
        )
        yield "code " + server.ask(token, "GET", f"/v1/actions/{held['id']}/receipt").json()["code"]
        names = metric_names(server.http.get("/metrics").text)
        yield from (f"metric {name}" for name in names if re.fullmatch(r"pointsman_\w+(?<!_created)", name))
        event = eventually(lambda: events.exists() and events.read_text()).splitlines()[0]
    for document in (event, server.run("trust").stdout, server.run("proof", "--all").stdout.splitlines()[0]):
        yield "format " + json.loads(document)["format"]
    for record in map(json.loads, (folder / "otel.jsonl").read_text().splitlines()):
        names = list(record["attributes"]) if "kind" in record else []
        for resource in record.get("resource_metrics", ()):
            names += [each["name"] for scope in resource["scope_metrics"] for each in scope["metrics"]]
        yield from (f"telemetry {name}" for name in names if name.startswith("pointsman."))


async def _over_mcp(server, token):
    """The labels that come back, and those sent that have their effect."""
    key, context = "pointsman/key", "pointsman/context"
    async with server.mcp(token) as client:
        first, second = [
            await client.call_tool(
                "refund", {"order_id": order, "amount": 1}, meta={key: "one", context: {"ticket": 7}}
            )
            for order in ("A1", "A2")
        ]
        step = {"id": "pay", "tool": "refund", "args": {"order_id": "planned", "amount": 1}}
        plan = await client.call_tool("pointsman_plan", {"title": "Pay", "steps": [step]})
    labels = [name for name in (*first.meta, *plan.meta) if name.startswith("pointsman/")]
    labels += [key] * (about(second)["code"] == "key_conflict")
    labels += [context] * (server.json("show", about(first)["id"])["context"] == {"ticket": 7})
    return [f"label {name}" for name in labels]


def _commands(folder):
    """The environment variables that commands look up."""
    environment = type(os.environ)
    os.environ.update(POINTSMAN_NEW_PASSPHRASE="words", POINTSMAN_PASSPHRASE="words")
    with (
        chdir(folder),
        _silent_port() as port,
        patch.object(environment, "__getitem__", autospec=True, side_effect=environment.__getitem__) as read,
        patch.object(environment, "__iter__", lambda _: iter(())),  # a copy of them all looks up none
    ):
        for words in (["init"], ["halt"], ["pending", "--server", f"http://127.0.0.1:{port}"]):
            CliRunner().invoke(program, words)
    return [
        f"environment {call.args[1]}" for call in read.call_args_list if call.args[1].startswith("POINTSMAN_")
    ]


def _failures(folder):
    """The codes of errors that have no class of their own, and no HTTP status."""
    config = folder / "pointsman.yaml"

    async def open_gateway(text):
        config.write_text(text)
        with suppress(PointsmanError):
            async with Gateway.open(config):
                pass

    async def fail(port):
        await open_gateway("upstreams: {gone: {python: gone.py}}")
        await open_gateway("ledger: {folder: pointsman.yaml}")
        remote = f"{{url: 'https://127.0.0.1:{port}', ca: none, certificate: none, private_key: none}}"
        config.write_text(f"keys: {{log: {{public: {Key().line}, remote: {remote}}}}}")
        await hazards(load_config(config), try_signers=True)
        with suppress(PointsmanError), Client(f"http://127.0.0.1:{port}", "token") as client:
            client.call("refund", {})

    with (
        _silent_port() as port,
        patch.object(PointsmanError, "__init__", autospec=True, side_effect=PointsmanError.__init__) as made,
    ):
        asyncio.run(fail(port))
    return [f"code {call.args[0].code}" for call in made.call_args_list]


def _statements(_folder):
    """The formats of what is signed."""
    for statement in (
        Vote("review", "digest", "olga", "owner", "pass", "").statement("origin"),
        Halted(scope="all", by="olga").statement("origin"),
        Redeem(name="olga", key="key").statement("origin"),
        Attestation(auditor="ada", time=0, agrees=True).statement("origin", 0, b""),
        Claim("key", "host", "tenant", 0).statement(),
        links._statement("url", "origin", "ticket"),
    ):
        yield "format " + json.loads(statement)["format"]


def _upstreams(folder):
    """What a REST tool is pinned by, and what a run leaves. The jail is a stand-in, since it needs Linux."""
    spec = HttpSpec(url="http://127.0.0.1", tools={"look": HttpToolSpec(method="GET", path="/")})
    yield from (
        f"label {name}" for each in HttpApi("api", spec).operations() for name in each.definition["_meta"]
    )
    for name in ("inputs", "jail/inputs", "jail/work"):
        (folder / name).mkdir(parents=True)
    (folder / "jail/stdout").touch()
    ending = MagicMock(status=0, seconds=0, problem="", limit="")
    with patch.object(lab.Jail, "open") as opened:
        opened.return_value.__aenter__.return_value = MagicMock(
            folder=folder / "jail", run=AsyncMock(return_value=ending)
        )
        sandbox = lab.Lab(SandboxSpec(inputs="inputs", commands={"try": ["true"]}), folder)
        run = asyncio.run(sandbox.run_experiment("try"))["run"]
    yield "format " + json.loads((folder / "runs" / run / lab.RESULT).read_text())["format"]
