"""Two windows share one configuration, and each call stays in the project that asked for it."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from tests.mcp.test_real_servers import roots
from tests.support.outside import node_program
from tests.support.project import CLIENT, about, text

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
POLICY = """
tools:
  read_text_file: {effect: read}
  write_file:
    watch: {tool: read_text_file, args: {path: args.path}, value: result.content}
    undo: {tool: write_file, args: {path: args.path, content: watch}}
"""
WRITE = {"path": "README.md", "content": "new"}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_call_and_its_undo_run_only_in_their_own_place(cli, tmp_path, mode):
    one, other = tmp_path / "one", tmp_path / "other"
    for folder in (one, other, cli.folder):
        folder.mkdir(exist_ok=True)
        (folder / "README.md").write_text("old")
    command = [*map(str, [node_program("mcp-server-filesystem")]), "."]
    cli.write(f"upstreams: {{files: {{command: {json.dumps(command)}}}}}{POLICY}")
    await cli("init", "--as", "olga")

    @asynccontextmanager
    async def window(folder):
        program, *words = [*CLIENT, cli.program, "proxy", "--config", str(cli.config)]
        server = StdioServerParameters(command=program, args=words, cwd=folder, env=dict(os.environ))
        async with Client(server, cache=None, mode=mode, list_roots_callback=roots(folder)) as client:
            yield client

    def contents():
        return [(folder / "README.md").read_text() for folder in (one, other, cli.folder)]

    async with window(one) as client:
        action = about(await client.call_tool("write_file", WRITE))["id"]
    async with window(other) as client:
        assert about(await client.call_tool("write_file", WRITE))["id"] != action
        assert str(one) in await cli("approve", action, "--yes")
        await asyncio.sleep(0.5)
        assert ((await cli.data("show", action))["state"], contents()) == ("ready", ["old"] * 3)
        async with window(one) as again:
            assert "Successfully" in text(await again.call_tool("pointsman_wait", {"id": action}))
        assert contents() == ["new", "old", "old"]

        (one / "README.md").write_text("mine")
        assert "mine" in await cli("undo", action, "--yes", status=1)
        await cli("undo", action, "--yes", "--force")
    assert contents() == ["old"] * 3
