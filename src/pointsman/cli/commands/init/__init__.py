"""init: from nothing to a guarded server."""

import json
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from click import argument, option
from msgspec.structs import replace

from pointsman.cli.commands.init import starter
from pointsman.cli.commands.init.client_file import ClientFile, proxy_entry
from pointsman.cli.commands.init.servers import (
    Offers,
    Secrets,
    Upstreams,
    from_command,
    part_equal_names,
    survey,
    upstream_name,
)
from pointsman.cli.commands.schema import json_schema
from pointsman.cli.connecting import connect
from pointsman.cli.enrolling import OWN_KEY, personal_key
from pointsman.cli.options import ON_STORE, command, file_option, flag
from pointsman.cli.output import View, say
from pointsman.cli.session import Session
from pointsman.cli.signing import login
from pointsman.cli.typed import quoted
from pointsman.config.files import read_text
from pointsman.config.load import PRIVATE_FOLDER, config_path, load_config
from pointsman.core.changes import Enrol
from pointsman.core.errors import BadInput
from pointsman.core.policy import Policy, strictest
from pointsman.core.tools import ToolName
from pointsman.desk import Desk
from pointsman.engine.requests import check_name
from pointsman.identity.home import Home
from pointsman.identity.private_files import private_folder, replace_private
from pointsman.site import Site

_FATES = {
    "read": "Reads pass",
    "allow": "Allowed",
    "held": "Held for you",
    "rules": "By rule",
    "deny": "Denied",
}


@command(OWN_KEY, ON_STORE)
@argument("words", metavar="[-- COMMAND...]", nargs=-1)
@file_option("--from", "source", metavar="MCP_JSON", help="Take over the servers in a client's file.")
@option("--skip", metavar="NAME", multiple=True, help="With --from: leave this server as it is.")
@flag("--restore", help="With --from: put the client's file back.")
@flag("--add", help="Add the servers to a configuration that exists.")
@option("--as", "as_name", metavar="NAME", help="Your name. Default: your login.")
@flag("--yes", "-y", help="Changes nothing: init never asks.")
async def init(
    session: Session,
    words: tuple[str, ...],
    source: Path | None,
    skip: tuple[str, ...],
    restore: bool,
    add: bool,
    key_file: Path | None,
    protect: bool,
) -> None:
    """Guard an MCP server: write a configuration, and enrol you.

    COMMAND starts the server, or is its URL. A configuration that exists is kept. This also makes the store
    and its keys, and pins the tools.
    """
    path, client, secrets = config_path(session.config), ClientFile(source) if source else None, Secrets()
    if (client and words) or ((restore or skip) and not client):
        raise BadInput("Give either --from MCP_JSON [--restore], or -- and a server's command.")
    if client and restore:
        client.restore()
        session.report({"restored": str(client.path)}, [f"Restored {client.path}. Restart your client."])
        return
    existed = path.exists()
    named = client.read(secrets, skip) if client else _new_server(path, words, secrets)
    if client and not named and not existed:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in client.left_alone.items())
        raise BadInput(f"{client.path} has no server to take over ({reasons}).")
    offers = await _configure(path, named, secrets, bool(client)) if add or not existed else {}
    if client or offers:
        secrets.save(path.absolute().parent)
    report: View = {"config": str(path), "written": not existed, "added": list(offers) if existed else []}
    async with session.desk() as desk:
        site, declared = desk.site, desk.site.config.spec.upstreams
        replace_private(
            site.config.private_folder / "schema.json", json.dumps(json_schema(), indent=2).encode()
        )
        if existed:
            await connect(site)
        else:  # they have just been asked, so they need not start again
            for name, tools in offers.items():
                await site.engine.offer(name, tools)
        report["tools"] = _fates(site)
        report |= await _enrol_first(desk, session.as_name, key_file, protect)
        applied = site.config.policy.digest == site.store.governance.policy.digest
    missing = dict.fromkeys(
        (n for n in named if n not in declared), f"{path} exists. Run this again with --add"
    )
    report |= {
        "client": {"mcpServers": {"pointsman": proxy_entry(path)}} if declared else None,
        "taken_over": [name for name in named if client and name in declared],
        "left_alone": (client.left_alone if client else {}) | missing,
    }
    if client and report["taken_over"]:
        client.take_over(report["taken_over"], path, secrets)
    lines = [
        *_summary(report),
        *(_taken_over(client, report) if client else () if missing else _snippet(report)),
    ]
    lines += [f"Not guarded: {name}, because {reason}." for name, reason in report["left_alone"].items()]
    if not applied:
        lines.append(f"Look over {path}, then run: {session.aimed('pointsman apply')}")
    elif not missing:
        lines.append("When a call is held, `pointsman pending` lists it.")
    session.report(report, lines)


def _new_server(path: Path, words: tuple[str, ...], secrets: Secrets) -> Upstreams:
    """Nothing, where the file starts that very server already."""
    if not words or not path.exists():
        return from_command(words, secrets, ()) if words else {}
    settings = load_config(path)
    if any(
        list(words) in (each.command, [each.url]) for each in map(settings.upstream, settings.spec.upstreams)
    ):
        return {}
    return from_command(words, secrets, settings.spec.upstreams)


async def _configure(path: Path, named: Upstreams, secrets: Secrets, can_skip: bool) -> Offers:
    """Write or extend the file. Nothing is written until all of its new servers have started."""
    folder, taken, old = path.absolute().parent, [], load_config(path) if path.exists() else None
    new = {
        name: replace(spec, cwd=".") if Path(spec.cwd) == folder else spec
        for name, spec in named.items()
        if not (old and name in old.spec.upstreams)
    }
    if old and new:
        async with Site.open(old, "inspects") as site:
            await connect(site)
            taken = [listed.name.name for listed in site.ctx.catalog]
    try:
        offers = await survey(new, folder, secrets)
    except BadInput as error:
        if can_skip and error.code == "upstream_failed":
            raise BadInput(f"{error} Nothing was changed. --skip NAME leaves a server out.") from None
        raise
    part_equal_names(new, offers, taken)
    declared = old.spec.tools if old else {}  # what a person wrote goes before a server's hints
    tools = [t for each in offers.values() for t in each if not declared.keys() & set(t.name.spellings())]
    sections = starter.sections(new, tools)
    private_folder(folder / PRIVATE_FOLDER)
    if not old:
        path.write_text(starter.starter(sections), "utf-8")
    elif new:
        _extend(path, sections)
    return offers


def _extend(path: Path, sections: dict[str, list[str]]) -> None:
    content = starter.extended(read_text(path), sections).encode()
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, path.name)).write_bytes(content)
        try:
            load_config(draft)
        except BadInput:
            say(
                [line for heading, lines in sections.items() if lines for line in (f"{heading}:", *lines)],
                True,
            )
            raise BadInput(f"{path} is laid out so that these lines do not fit. Add them by hand.") from None
    path.write_bytes(content)


def _fate(policy: Policy, tool: ToolName) -> str:
    contract, rules, _ = policy.about(tool)
    if any(rule.then and rule.when is not True for _, rule in rules):
        return "rules"
    fallback = "allow" if contract.effect == "read" else policy.spec.default
    ruling = strictest([rule.then for _, rule in rules if rule.then] or [fallback])
    if ruling == "allow" and contract.effect == "read":
        return "read"
    return ruling if ruling in ("allow", "deny") else "held"


def _fates(site: Site) -> dict[str, list[str]]:
    tools: dict[str, list[str]] = {fate: [] for fate in _FATES}
    for listed in site.ctx.catalog:
        tools[_fate(site.config.policy, listed.name)].append(listed.name.name)
    return tools


async def _enrol_first(desk: Desk, name: str | None, key_file: Path | None, protect: bool) -> View:
    governance, home = desk.site.store.governance, Home()
    if governance.people:
        return {"enrolled": False, "person": home.default_person(governance.origin)}
    check_name(name := name or upstream_name(login()), "a person")
    keys = (personal_key(name, key_file, protect),)
    await desk.propose(Enrol(name=name, roles=("owner",), keys=keys), "")
    home.set_default_person(governance.origin, name)
    return {"enrolled": True, "person": name, "key": str(home.private_key(keys) or key_file)}


def _summary(report: View) -> Iterator[str]:
    if report["added"]:
        yield f"Added {', '.join(report['added'])} to {report['config']}"
    else:
        yield f"{'Wrote' if report['written'] else 'Kept the existing'} {report['config']}"
    for fate, names in report["tools"].items():
        wrapped = textwrap.wrap(", ".join(names), 84, break_on_hyphens=False)
        yield from (f"  {'' if number else _FATES[fate]:<14}{line}" for number, line in enumerate(wrapped))
    if report["enrolled"]:
        yield f"Enrolled you as {report['person']}, an owner. Your key is {report['key']}"


def _taken_over(client: ClientFile, report: View) -> Iterator[str]:
    if report["taken_over"]:
        yield f"{client.path} now starts {', '.join(report['taken_over'])} through Pointsman."
        yield f"Restart your client. The backup, {client.backup}, may hold credentials: do not commit it."
        yield f"To put it back: pointsman init --from {quoted(client.path)} --restore"


def _snippet(report: View) -> Iterator[str]:
    if not report["client"]:
        yield "It names no MCP server. Add one with `pointsman init --add`, or register Python functions."
        return
    entry = report["client"]["mcpServers"]["pointsman"]
    yield from ("", "Put this in your MCP client's configuration, in place of the server itself:", "")
    yield from ('  {"mcpServers": {"pointsman": {', f'    "command": {json.dumps(entry["command"])},')
    yield from (f'    "args": {json.dumps(entry["args"])}', "  }}}", "")
