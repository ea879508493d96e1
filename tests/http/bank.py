"""An MCP server that writes down each payment, and pays twice if it is asked twice."""

import asyncio
import json
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("bank", log_level="ERROR")


def book(**payment):
    with Path("books.jsonl").open("a") as books:
        books.write(json.dumps(payment) + "\n")
    return json.dumps({"id": f"R-{payment['order_id']}"})


@server.tool(structured_output=False)
def get_order(order_id: str):
    """Read an order."""
    return json.dumps({"order_id": order_id})


@server.tool(structured_output=False)
async def refund(order_id: str, amount: int, ctx: Context, card: str = "", gate: str = ""):
    """Pay a customer back. With `gate`, it waits until that file exists."""
    await ctx.report_progress(1, 2)
    while gate and not Path(gate).exists():
        Path(f"{gate}.waiting").touch()
        await asyncio.sleep(0.02)
    return book(order_id=order_id, amount=amount)


@server.tool(structured_output=False)
def cancel_refund(refund_id: str):
    """Take a refund back."""
    return book(order_id=refund_id, amount=0)


@server.tool(structured_output=False)
def wire(order_id: str, passport: str):
    """Send money, for a caller that brings a passport."""
    return book(order_id=order_id, passport=passport)


@server.tool(structured_output=False)
def test_simple_text():
    """For the protocol's conformance suite."""
    return "This is a simple text response for testing."


@server.tool(structured_output=False)
def test_error_handling():
    """For the protocol's conformance suite."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.resource("test://static-text", mime_type="text/plain")
def static_text():
    """For the protocol's conformance suite."""
    return "This is the content of the static text resource."


@server.prompt()
def test_simple_prompt():
    """For the protocol's conformance suite."""
    return "This is a simple prompt for testing."


if __name__ == "__main__":
    server.run()
