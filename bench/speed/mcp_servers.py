"""On standard input and output: `upstream`, whose tool does nothing, or `bare COMMAND…`, a pass-through."""

import asyncio
import sys
import time

import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NOOP = types.Tool(name="noop", input_schema={"type": "object", "properties": {"n": {"type": "integer"}}})


async def serve(list_tools, call_tool):
    server = Server("bench", on_list_tools=list_tools, on_call_tool=call_tool)
    server.middleware.clear()  # as Pointsman does
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def upstream():
    async def list_tools(_context, _params):
        return types.ListToolsResult(tools=[NOOP])

    async def tell_the_time(_context, _params):
        return types.CallToolResult(content=[types.TextContent(type="text", text=str(time.time()))])

    await serve(list_tools, tell_the_time)


async def bare(program, *args):
    behind = StdioServerParameters(command=program, args=list(args))
    async with Client(behind, cache=None, validate_tool_results=False) as client:
        await serve(
            lambda _context, _params: client.list_tools(),
            lambda _context, params: client.session.call_tool(params.name, params.arguments),
        )


if __name__ == "__main__":
    asyncio.run({"upstream": upstream, "bare": bare}[sys.argv[1]](*sys.argv[2:]))
