"""`upstreams:` as it is written."""

from typing import Annotated, Any

from msgspec import Meta

from pointsman.config.apis import HttpSpec, HubSpotSpec, StripeSpec, Text, check_http, check_hubspot
from pointsman.config.sandbox import Command, SandboxSpec
from pointsman.core.errors import Mistake
from pointsman.core.spec import Section, about

Filled = Annotated[str, Meta(min_length=1)]

_KINDS = ("command", "url", "http", "stripe", "hubspot", "python", "plugin", "sandbox")
_BELONGS_TO = {"env": "command", "cwd": "command", "headers": "url", "settings": "plugin"}


class UpstreamSpec(Section, frozen=True, kw_only=True):
    command: Annotated[Command | None, about("An MCP server on stdio.")] = None
    env: Annotated[dict[str, Text], about("For `command`, which inherits little else.")] = {}
    cwd: Annotated[str, about("Where `command` starts, from this file's folder.")] = "."
    url: Annotated[str | None, about("An MCP server on streamable HTTP.")] = None
    headers: Annotated[dict[str, Text], about("For `url`.")] = {}
    http: Annotated[HttpSpec | None, about("Tools over a REST API.")] = None
    stripe: Annotated[StripeSpec | None, about("Stripe's refunds, with ready contracts.")] = None
    hubspot: Annotated[HubSpotSpec | None, about("HubSpot's tickets, with ready contracts.")] = None
    python: Annotated[Filled | None, about("A module, or a .py file, whose functions are the tools.")] = None
    plugin: Annotated[Filled | None, about("An upstream that another package provides.")] = None
    settings: Annotated[dict[str, Any], about("For `plugin`.")] = {}
    sandbox: Annotated[SandboxSpec | None, about("Listed commands, run in isolation. Needs Linux.")] = None
    prefix: Annotated[str, about("Put before each tool's name, to part equal names.")] = ""

    @property
    def speaks_mcp(self) -> bool:
        return self.command is not None or self.url is not None


def check_upstream(name: str, upstream: UpstreamSpec) -> None:
    path = ("upstreams", name)
    kinds = [kind for kind in _KINDS if getattr(upstream, kind) is not None]
    if len(kinds) != 1:
        raise Mistake((*path, *kinds[1:2]), f"give exactly one of {', '.join(f'`{k}`' for k in _KINDS)}.")
    for key, kind in _BELONGS_TO.items():
        if kind != kinds[0] and getattr(upstream, key) != getattr(UpstreamSpec(), key):
            raise Mistake((*path, key), f"`{key}` goes with `{kind}`, not `{kinds[0]}`. Move or remove it.")
    if upstream.http:
        check_http((*path, "http"), upstream.http)
    if upstream.hubspot:
        check_hubspot((*path, "hubspot"), upstream.hubspot)
