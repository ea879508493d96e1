"""A payment service and a CRM, each an MCP server with its own books. Asked twice, they act twice."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

LOCKED, CRASHES = "T3", "T4"


def upstreams(*names: str) -> str:
    """The part of a configuration that starts these."""
    commands = {name: {"command": [sys.executable, "-m", __name__, name]} for name in names}
    return f"upstreams: {json.dumps(commands)}\n"


def books(folder: Path, name: str) -> list[dict[str, Any]]:
    path = folder / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def _book(name: str, **entry: Any) -> str:
    with open(f"{name}.jsonl", "a", encoding="utf-8") as file:
        file.write((line := json.dumps(entry)) + "\n")
    return line


def refunded(folder: Path, order_id: str) -> int:
    return sum(each["amount"] for each in books(folder, "payments") if each["order_id"] == order_id)


def get_order(order_id: str) -> str:
    """How much of an order stands refunded, in cents."""
    return json.dumps({"refunded": refunded(Path(), order_id)})


def refund(order_id: str, amount: int, note: str = "") -> str:
    """Pay a customer back. The amount is in cents."""
    return _book("payments", id=f"R{len(books(Path(), 'payments')) + 1}", order_id=order_id, amount=amount)


def cancel_refund(refund_id: str) -> str:
    """Take back a refund."""
    paid = next(each for each in books(Path(), "payments") if each["id"] == refund_id)
    return _book("payments", id=f"{refund_id}-back", order_id=paid["order_id"], amount=-paid["amount"])


def get_ticket(ticket: str) -> str:
    """Whether a ticket is closed."""
    return json.dumps({"closed": any(each["ticket"] == ticket for each in books(Path(), "crm"))})


def close_ticket(ticket: str, refund_id: str) -> str:
    """Close a ticket, naming its refund."""
    if ticket == LOCKED:
        raise ToolError("The ticket is locked for a dispute.")
    closed = _book("crm", ticket=ticket, refund_id=refund_id)
    if ticket == CRASHES:
        os._exit(1)  # after the effect, and before the reply
    return closed


if __name__ == "__main__":
    server = MCPServer(sys.argv[1], log_level="CRITICAL")
    tools: dict[str, list[Any]] = {
        "payments": [get_order, refund, cancel_refund],
        "crm": [get_ticket, close_ticket],
    }
    for tool in tools[sys.argv[1]]:
        server.add_tool(tool, structured_output=False)
    server.run()
