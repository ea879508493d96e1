"""Which shipped pack knows a server, going by the names and arguments of its tools."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pointsman.config.packs import load_pack, shipped_names
from pointsman.rules.spec import READ_KEPT, Contract, Pack
from pointsman.rules.tools import Names, Tool, argument_names


def recognised(pack: Pack, tools: Sequence[Tool]) -> list[Tool]:
    """Those of one upstream's tools that would get a contract from the pack."""
    arguments = {tool.name.bare: argument_names(tool) for tool in tools}
    names = Names(arguments={tool.name.upstream: arguments for tool in tools})
    known = (tool for tool in tools if tool.name.bare in pack.tools)
    return [tool for tool in known if names.fits(tool.name, pack.tools[tool.name.bare].arguments)]


def pick_pack(tools: Sequence[Tool]) -> Pack | None:
    """The pack that recognises the most of a server's tools, if that is more than half of them.

    Another server may share a few names with a known one. So it must also have what those contracts call.
    """
    best, most, offered = None, len(tools) // 2, {READ_KEPT, *(tool.name.bare for tool in tools)}
    for pack in (load_pack(name, Path()).pack for name in shipped_names()):
        found = recognised(pack, tools)
        called = {name for tool in found for name in tools_called(pack.tools[tool.name.bare])}
        if len(found) > most and called <= offered:
            best, most = pack, len(found)
    return best


def tools_called(contract: Contract) -> Iterator[str]:
    """By the gateway, to watch, look up or undo."""
    undo, keep = contract.undo, contract.keep
    uses = (contract.lookup, contract.watch, undo, *(undo.also if undo else ()), keep and keep.folders)
    return (use.tool for use in (*uses, *contract.facts.values()) if use)
