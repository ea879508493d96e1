"""proxy: MCP on standard input and output."""

from click import option

from pointsman.cli.options import ON_STORE, command
from pointsman.cli.output import warn
from pointsman.cli.session import Session
from pointsman.config.load import load_config
from pointsman.service.agents import AgentService, check_agent
from pointsman.service.desktop import announcing
from pointsman.service.runtime import Runtime


@command(ON_STORE, reports=False, finds=False)
@option("--agent", metavar="NAME", default="agent", help="Its name in rules and records. Default: agent.")
@option("--for", "person", metavar="PERSON", help="The person for whom it acts.")
@option("--upstream", "upstreams", metavar="NAME", multiple=True, help="Only this one. May be repeated.")
async def proxy(session: Session, agent: str, person: str | None, upstreams: tuple[str, ...]) -> None:
    """Serve your tools, guarded, to the MCP client that starts this.

    It speaks MCP on standard input and output. `init` prints what to put in the client's configuration.
    """
    check_agent(agent, person)
    settings = load_config(session.config)
    from pointsman.mcp.stdio import StdioProxy

    async with Runtime.open(settings) as runtime:
        runtime.register_client()
        await runtime.connect(upstreams or None)
        if runtime.unapplied:
            warn(f"writes will be denied. {runtime.unapplied}")
        server = StdioProxy(AgentService(runtime, agent, person or ""))
        await runtime.work()
        async with announcing(runtime, agent):
            await server.serve()
