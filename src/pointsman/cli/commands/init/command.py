"""init: from nothing to a guarded server."""

import json
from pathlib import Path

from click import argument, option
from msgspec.structs import asdict

from pointsman.cli.commands.init.client_file import ClientFile, proxy_entry
from pointsman.cli.commands.init.servers import (
    Offers,
    Secrets,
    upstream_name,
)
from pointsman.cli.commands.init.starter import configure, confirm_fresh_start, new_server
from pointsman.cli.commands.init.summary import InitSummary, fates, summary_lines
from pointsman.cli.commands.schema import json_schema
from pointsman.cli.connecting import connect
from pointsman.cli.options import ON_STORE, command, file_option, flag
from pointsman.cli.session import Session
from pointsman.cli.signing import OWN_KEY, login, personal_key, warn_if_unprotected
from pointsman.config.load import config_path
from pointsman.engine.requests import check_name
from pointsman.keys.keys import Home
from pointsman.keys.private_files import replace_private
from pointsman.rules.errors import BadInput
from pointsman.rules.governance import Enrol
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime


@command(OWN_KEY, ON_STORE)
@argument("words", metavar="[-- COMMAND...]", nargs=-1)
@file_option("--from", "source", metavar="MCP_JSON", help="Take over the servers in a client's file.")
@option("--skip", metavar="NAME", multiple=True, help="With --from: leave this server as it is.")
@flag("--restore", help="With --from: put the client's file back.")
@flag("--add", help="Add the servers to a configuration that exists.")
@option("--as", "as_name", metavar="NAME", help="Your name. Default: your login.")
@option("--yes", "-y", is_flag=True, hidden=True)  # scripts give this to every command
async def init(
    session: Session,
    words: tuple[str, ...],
    source: Path | None,
    skip: tuple[str, ...],
    restore: bool,
    add: bool,
    key_file: Path | None,
    protect: bool | None,
) -> None:
    """Guard an MCP server: write a configuration, and enrol you.

    COMMAND starts the server, or is its URL. A configuration that exists is kept, unless you give --add.
    This also makes the store and its keys, and pins the tools.
    """
    path, client, secrets = config_path(session.config), ClientFile(source) if source else None, Secrets()
    if (client and words) or ((restore or skip) and not client):
        raise BadInput("Give either --from MCP_JSON [--restore], or -- and a server's command.")
    if client and restore:
        client.restore()
        session.report({"restored": str(client.path)}, [f"Restored {client.path}. Restart your client."])
        return
    await confirm_fresh_start(session, path)
    existed = path.exists()
    named = client.read(secrets, skip) if client else new_server(path, words, secrets)
    if client and not named and not existed:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in client.left_alone.items())
        raise BadInput(f"{client.path} has no server to take over ({reasons}).")
    offers = await configure(path, named, secrets, can_skip=bool(client)) if add or not existed else {}
    if client or offers:
        secrets.save(path.absolute().parent)
    async with session.local() as service:
        runtime = service.runtime
        await _pin(runtime, None if existed else offers)
        tools, key = fates(runtime), await _enrol_first(service, session.as_name, key_file, protect)
    replace_private(
        runtime.config.private_folder / "schema.json", json.dumps(json_schema(), indent=2).encode()
    )
    declared, governance = runtime.config.spec.upstreams, runtime.store.governance
    missing = {name: f"{path} exists. Run this again with --add" for name in named if name not in declared}
    done = InitSummary(
        config=str(path),
        written=not existed,
        added=list(offers) if existed else [],
        applied=runtime.config.policy.digest == governance.policy.digest,
        tools=tools,
        person=Home().default_person(governance.origin),
        enrolled=key is not None,
        key=key,
        client={"mcpServers": {"pointsman": proxy_entry(path)}} if declared else None,
        taken_over=[name for name in named if client and name in declared],
        left_alone=(client.left_alone if client else {}) | missing,
    )
    if client and done.taken_over:
        client.take_over(done.taken_over, path, secrets)
    session.report(asdict(done), summary_lines(done, client, session.aimed("pointsman apply")))


async def _pin(runtime: Runtime, offers: Offers | None) -> None:
    """Servers that have just been asked for their tools need not start again."""
    if offers is None:
        await connect(runtime)
    for name, tools in (offers or {}).items():
        await runtime.engine.offer(name, tools)


async def _enrol_first(
    service: PersonService, name: str | None, key_file: Path | None, protect: bool | None
) -> str | None:
    """Returns where the key is, unless someone is enrolled already."""
    governance, home = service.runtime.store.governance, Home()
    if governance.people:
        return None
    check_name(name := name or upstream_name(login()), "a person")
    keys = (personal_key(name, key_file, protect),)
    await service.propose(Enrol(name=name, roles=("owner",), keys=keys), "")
    home.set_default_person(governance.origin, name)
    warn_if_unprotected(home.private_key(keys), name)
    return str(home.private_key(keys) or key_file)
