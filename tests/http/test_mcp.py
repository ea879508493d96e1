"""MCP over HTTP, with the Python SDK and with outside clients."""

import json
import subprocess
from pathlib import Path

import pytest
from mcp.shared.exceptions import MCPError

from tests.support.outside import ROOT, conda_program, node_program, program
from tests.support.project import about, text

GENERATIONS = pytest.mark.parametrize("mode", ["auto", "legacy"])


@GENERATIONS
async def test_a_call_is_guarded_as_through_the_proxy(server, order, mode):
    progress = []

    async def hear(done, total, _message):
        progress.append((done, total))

    async with server.mcp(server.support, mode=mode) as client:
        paid = await client.call_tool(
            "refund", {"order_id": order, "amount": 1}, progress_callback=hear, meta={"pointsman/key": order}
        )
        held = await client.call_tool("refund", {"order_id": f"{order}2", "amount": 200})
        server.run("approve", about(held)["id"], "--yes", "--json")
        waited = await client.call_tool("pointsman_wait", {"id": about(held)["id"]})
        assert "static text" in (await client.read_resource("test://static-text")).contents[0].text
    assert [about(each)["state"] for each in (paid, held, waited)] == ["succeeded", "held", "succeeded"]
    assert (progress, json.loads(text(waited))) == ([(1, 2)], {"id": f"R-{order}2"})
    with server.client(server.support) as rest:
        assert rest.call("refund", {"order_id": order, "amount": 1}, key=order).id == about(paid)["id"]


@GENERATIONS
async def test_an_agent_sees_and_calls_only_its_own_tools(server, order, mode):
    async with server.mcp(server.reader, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert [name for name in names if not name.startswith("pointsman_")] == ["get_order"]
        with pytest.raises(MCPError, match="no tool `refund`"):
            await client.call_tool("refund", {"order_id": order, "amount": 1})
        step = {"id": "pay", "tool": "refund", "args": {"order_id": order, "amount": 1}}
        assert (await client.call_tool("pointsman_plan", {"title": "t", "steps": [step]})).is_error
    assert server.paid(order) == []


def test_without_a_token_the_challenge_leads_to_the_metadata(server):
    refusal = server.http.post("/mcp", json={})
    address = refusal.headers["www-authenticate"].split('"')[1]
    assert (refusal.status_code, server.http.get(address).json()["resource"]) == (401, f"{server.url}/mcp")


def test_a_repeated_key_is_refused(server, order):
    arguments = f'{{"order_id": "{order}", "amount": 5000, "amount": 1}}'
    params = f'{{"name": "refund", "arguments": {arguments}}}'
    call = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    assert "is repeated" in server.ask(server.support, "POST", "/mcp", headers, content=call).text
    assert server.paid(order) == []


def test_mcporter_is_told_the_id_and_then_the_result(server, order, tmp_path):
    gateway = {
        "url": f"{server.url}/mcp",
        "transport": "http",
        "headers": {"Authorization": f"Bearer {server.support}"},
    }
    (tmp_path / "mcporter.json").write_text(json.dumps({"imports": [], "mcpServers": {"gw": gateway}}))

    def call(tool, **args):
        command = [
            node_program("mcporter"),
            "--config",
            "mcporter.json",
            "call",
            f"gw.{tool}",
            "--args",
            json.dumps(args),
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    told = call("refund", order_id=order, amount=200)
    action = next(each["id"] for each in server.json("pending") if each.get("resource") == order)
    assert f"pointsman approve {action}" in told
    server.run("approve", action, "--yes", "--json")
    assert f"R-{order}" in call("pointsman_wait", id=action)
    assert len(server.paid(order)) == 1


def test_the_typescript_sdk_gets_holds_and_results(server, order):
    node_program("mcporter")
    script = [program("node"), ROOT / "tests/node/sdk_client.mjs", server.url, server.support, order]
    told = json.loads(subprocess.run(script, capture_output=True, text=True, check=True).stdout)
    assert told == {
        "tools": True,
        "paid": "succeeded",
        "again": True,
        "held": "held",
        "withdrawn": "withdrawn",
    }
    assert len(server.paid(order)) == 1


# Those that need nothing of the upstream but what bank.py has.
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-error",
    "resources-list",
    "resources-read-text",
    "prompts-list",
    "prompts-get-simple",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


@pytest.mark.integration
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_protocols_conformance_scenarios(server, scenario, tmp_path):
    node, with_token = conda_program("nodejs=24", "node"), Path(ROOT, "tests/node/with_token.mjs").as_uri()
    command = [
        node,
        "--import",
        with_token,
        node_program("conformance"),
        "server",
        "--url",
        f"{server.url}/mcp",
        "--scenario",
        scenario,
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env={"TOKEN": server.support}, capture_output=True, text=True
    )
    assert (done.returncode, " 0 failed" in done.stdout) == (0, True), done.stdout + done.stderr
