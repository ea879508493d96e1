"""What `init` says that it did."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from pointsman.cli.commands.init.client_file import ClientFile
from pointsman.cli.output import quoted
from pointsman.rules.policy import Policy, strictest
from pointsman.rules.tools import ToolName
from pointsman.service.runtime import Runtime

_FATES = {
    "read": "Reads pass",
    "allow": "Allowed",
    "held": "Held for you",
    "rules": "By rule",
    "deny": "Denied",
}


class InitSummary(Struct, kw_only=True):
    config: str
    written: bool
    added: list[str]
    applied: bool  # whether the file is the active policy
    tools: dict[str, list[str]]  # by fate
    person: str | None
    enrolled: bool
    key: str | None
    client: dict[str, Any] | None  # what an MCP client's configuration needs
    taken_over: list[str]
    left_alone: dict[str, str]  # each server, and why


def _fate(policy: Policy, tool: ToolName) -> str:
    contract, rules, _ = policy.about(tool)
    if any(rule.then and rule.when is not True for _, rule in rules):
        return "rules"
    fallback = "allow" if contract.effect == "read" else policy.spec.default
    ruling = strictest([rule.then for _, rule in rules if rule.then] or [fallback])
    if ruling == "allow" and contract.effect == "read":
        return "read"
    return ruling if ruling in ("allow", "deny") else "held"


def fates(runtime: Runtime) -> dict[str, list[str]]:
    tools: dict[str, list[str]] = {fate: [] for fate in _FATES}
    for listed in runtime.ctx.catalog:
        tools[_fate(runtime.config.policy, listed.name)].append(listed.name.name)
    return tools


def summary_lines(done: InitSummary, client: ClientFile | None, apply: str) -> Iterator[str]:
    if done.added:
        yield f"Added {', '.join(done.added)} to {done.config}"
    else:
        yield f"{'Wrote' if done.written else 'Kept the existing'} {done.config}"
    for fate, names in done.tools.items():
        wrapped = textwrap.wrap(", ".join(names), 84, break_on_hyphens=False)
        yield from (f"  {'' if number else _FATES[fate]:<14}{line}" for number, line in enumerate(wrapped))
    if done.enrolled:
        yield f"Enrolled you as {done.person}, an owner. Your key is {done.key}"
    if client and done.taken_over:
        yield f"{client.path} now starts {', '.join(done.taken_over)} through Pointsman."
        yield f"Restart your client. The backup, {client.backup}, may hold credentials: do not commit it."
        yield f"To put it back: pointsman init --from {quoted(client.path)} --restore"
    elif not client and not done.left_alone:
        yield from _snippet(done.client)
    yield from (f"Not guarded: {name}, because {reason}." for name, reason in done.left_alone.items())
    if not done.applied:
        yield f"Look over {done.config}, then run: {apply}"
    elif done.taken_over or not done.left_alone:
        yield "When a call is held, `pointsman pending` lists it."


def _snippet(wanted: dict[str, Any] | None) -> Iterator[str]:
    if not wanted:
        yield "It names no MCP server. Add one with `pointsman init --add`, or register Python functions."
        return
    entry = wanted["mcpServers"]["pointsman"]
    yield from ("", "Put this in your MCP client's configuration, in place of the server itself:", "")
    yield from ('  {"mcpServers": {"pointsman": {', f'    "command": {json.dumps(entry["command"])},')
    yield from (f'    "args": {json.dumps(entry["args"])}', "  }}}", "")
