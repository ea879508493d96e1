"""proxy: MCP on standard input and output."""

from click import option

from pointsman.cli.options import ON_STORE, command
from pointsman.cli.output import warn
from pointsman.cli.session import Session
from pointsman.config.load import load_config
from pointsman.engine.intake import NOT_APPLIED
from pointsman.engine.requests import check_name
from pointsman.keys.clients import Clients
from pointsman.service.runtime import Runtime


@command(ON_STORE, reports=False)
@option("--agent", metavar="NAME", default="agent", help="Its name in rules and records. Default: agent.")
@option("--for", "person", metavar="PERSON", help="The person for whom it acts.")
@option("--upstream", "upstreams", metavar="NAME", multiple=True, help="Only this one. May be repeated.")
async def proxy(session: Session, agent: str, person: str | None, upstreams: tuple[str, ...]) -> None:
    """Serve your tools, guarded, to the MCP client that starts this.

    It speaks MCP on standard input and output. `init` prints what to put in the client's configuration.
    """
    check_name(agent, "an agent")
    if person is not None:
        check_name(person, "a person")
    settings = load_config(session.config)
    from pointsman.mcp.stdio import StdioProxy

    async with Runtime.open(settings) as runtime:
        Clients(runtime.store.governance.origin, settings.private_folder).register()
        await runtime.connect(upstreams or None)
        if settings.policy.digest not in runtime.store.governance.policies:
            warn(f"writes will be denied. {NOT_APPLIED}")
        door = StdioProxy(runtime, agent, person or "")
        await runtime.work()
        await door.serve()
