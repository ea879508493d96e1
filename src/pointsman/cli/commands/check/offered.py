"""What a file's upstreams offer, found out without pinning anything."""

import asyncio
from collections.abc import Sequence

from pointsman.cli.connecting import quiet_upstreams
from pointsman.config.load import Config
from pointsman.core.errors import BadInput
from pointsman.core.tools import Tool, ToolName
from pointsman.desk import Desk
from pointsman.engine.trials.known import Schemas, pinned_tools
from pointsman.upstreams.registry import make_upstream


async def offered_tools(desk: Desk, config: Config) -> tuple[Schemas, list[str]]:
    """Also a warning for each upstream that is out of reach, as for a reviewer who lacks its credentials."""
    prefixes = {name: spec.prefix for name, spec in config.spec.upstreams.items()}
    if desk.remote:
        return await served_tools(desk, prefixes), []
    tools: Schemas = {}
    failures = await asyncio.gather(*(_list(config, name, tools) for name in prefixes))
    missing = {name: prefixes[name] for name, failure in zip(prefixes, failures, strict=True) if failure}
    tools |= await desk.site.store.read(lambda tx: pinned_tools(tx, missing))
    return tools, [
        f"Rules for {name} are checked only against its pinned tools. {why}"
        for name, why in zip(prefixes, failures, strict=True)
        if why
    ]


async def served_tools(desk: Desk, prefixes: dict[str, str]) -> Schemas:
    """A server has its upstreams running already."""
    tools: Schemas = {}
    for each in await desk.tools():
        prefix = prefixes.get(each["upstream"], each["name"].removesuffix(each["native"]))
        tools[ToolName.of(each["upstream"], each["native"], prefix)] = each.get("schema")
    return tools


async def _list(config: Config, name: str, into: Schemas) -> str:
    """Returns why it could not."""

    async def offer(_upstream: str, tools: Sequence[Tool]) -> None:
        into.update({tool.name: tool.definition.get("inputSchema") for tool in tools})

    try:
        with quiet_upstreams() as errors:
            upstream = make_upstream(name, config.upstream(name), config.folder, offer, errors)
            try:
                await upstream.start()
            finally:
                await upstream.close()
    except BadInput as error:
        return str(error)
    return ""
