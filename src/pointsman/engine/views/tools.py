"""Tools as agents are shown them."""

from collections.abc import Sequence
from typing import Any

from pointsman.engine.catalog import Listed
from pointsman.engine.context import Context
from pointsman.store.transaction import Transaction


async def tools_shown(ctx: Context, permitted: Sequence[str]) -> list[dict[str, Any]]:
    listed = [each for each in ctx.catalog if each.among(permitted)]
    return await ctx.store.read(lambda tx: [shown for each in listed if (shown := _shown(tx, each))])


def _shown(tx: Transaction, listed: Listed) -> dict[str, Any] | None:
    """A changed tool is listed as it was accepted, and a new one not at all."""
    governance, name, definition = tx.governance, listed.name, listed.tool.definition
    if listed.changed(governance):
        if not (pinned := governance.pin_of(name)):
            return None
        definition = tx.definition(pinned)
    schema, filled = (
        dict(definition.get("inputSchema", {"type": "object"})),
        governance.policy.contract(name).filled,
    )
    if "properties" in schema:
        schema["properties"] = {
            key: value for key, value in schema["properties"].items() if key not in filled
        }
    if "required" in schema:
        schema["required"] = [key for key in schema["required"] if key not in filled]
    return definition | {"name": name.name, "inputSchema": schema}
