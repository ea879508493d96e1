"""The warnings and refusals that `check` and `apply` share."""

import asyncio
from collections.abc import Collection, Iterator, Sequence

from pointsman.cli.connecting import quiet_upstreams
from pointsman.cli.session import Service
from pointsman.config.files import cut_short, misread_value
from pointsman.config.load import Config
from pointsman.keys.keys import Home, is_locked
from pointsman.rules.errors import BadInput
from pointsman.rules.policy import Policy
from pointsman.rules.reviews import Person
from pointsman.rules.tools import Tool, ToolName
from pointsman.service.lint import LintFinding, Schemas, findings, pinned_tools
from pointsman.service.view_types import GovernanceView
from pointsman.store.history import recent_actions
from pointsman.upstreams.registry import make_upstream

_IN_TESTS = {f"tests.*.{key}": misread_value for key in ("args", "context", "watch")}


async def offered_tools(service: Service, config: Config) -> tuple[Schemas, list[str]]:
    """Also a warning for each upstream that is out of reach, as for a reviewer who lacks its credentials."""
    prefixes = {name: spec.prefix for name, spec in config.spec.upstreams.items()}
    if service.remote:
        return await served_tools(service, prefixes), []
    tools: Schemas = {}
    failures = await asyncio.gather(*(_list(config, name, tools) for name in prefixes))
    missing = {name: prefixes[name] for name, failure in zip(prefixes, failures, strict=True) if failure}
    tools |= await service.runtime.store.read(lambda tx: pinned_tools(tx, missing))
    return tools, [
        f"Rules for {name} are checked only against its pinned tools. {why}"
        for name, why in zip(prefixes, failures, strict=True)
        if why
    ]


async def served_tools(service: Service, prefixes: dict[str, str]) -> Schemas:
    """A server has its upstreams running already."""
    tools: Schemas = {}
    for each in await service.tools():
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


def as_read_here(service: Service, policy: Policy) -> Policy:
    """With the names that tools had before, under which its rules still reach them."""
    return policy if service.remote else Policy(policy.document, service.runtime.store.governance.names)


async def found_in(
    service: Service, config: Config | None, policy: Policy, tools: Schemas
) -> list[LintFinding]:
    """`config` is the file that holds the policy, if one does."""
    governance = await service.governance()
    people = [
        Person(name, tuple(p["roles"]), tuple(p["keys"]), 0) for name, p in governance["people"].items()
    ]
    found = findings(
        as_read_here(service, policy), tools, people, await _called(service), config.spec if config else None
    )
    if config:
        found += [LintFinding(each.path, each.problem, fatal=True) for each in config.file.misread(_IN_TESTS)]
        found += [
            LintFinding(each.path, each.problem)
            for each in config.file.misread({"rules.*.reason": cut_short})
        ]
    return found + [LintFinding((), words) for words in _of_this_place(governance, people)]


async def _called(service: Service) -> set[ToolName]:
    actions = [] if service.remote else await service.runtime.store.read(recent_actions)
    return {action.call.tool for action in actions}


def refuse(config: Config, found: list[LintFinding], misspelt_too: bool = False) -> None:
    with config.file.located():
        for each in found:
            if each.fatal or (misspelt_too and each.misspelt):
                raise each.mistake


def warnings(config: Config | None, found: list[LintFinding]) -> list[str]:
    return [
        f"Line {config.file.line(each.path)}: {each.problem}" if config and each.path else str(each.mistake)
        for each in found
    ]


def _of_this_place(governance: GovernanceView, people: Collection[Person]) -> Iterator[str]:
    if changed := [name for offered in governance["offered"].values() for name in offered]:
        yield f"New or changed, and so refused until `pointsman tools accept`: {', '.join(changed)}."
    if open_keys := [p.name for p in people if (path := Home().private_key(p.keys)) and not is_locked(path)]:
        risk = "a determined agent with a shell in this account could sign with it"
        yield f"The key of {', '.join(open_keys)} has no passphrase: {risk}. Run `pointsman people protect`."
