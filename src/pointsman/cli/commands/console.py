"""console: a link that signs one person in."""

from pointsman.cli.options import ANYWHERE, AS_PERSON, HOST, PORT, command, port_option
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory
from pointsman.config.load import load_config
from pointsman.rules.errors import BadInput
from pointsman.service.links import sign_in_link


def team_url(session: Session) -> str:
    """Of a server that is running already, if one is named."""
    if session.server:  # on loopback a server calls itself by name, as passkeys need
        return session.server.strip().rstrip("/").replace(f"//{HOST}", "//localhost")
    return load_config(session.config).public_url


@command(AS_PERSON, ANYWHERE)
@port_option(None, f"Default: {PORT}, or a free one if that is taken.")
async def console(session: Session, port: int | None) -> None:
    """Review in a browser: serve the console, and print a link to it.

    The link signs you in, once. With `public_url` or --server it leads to that server, and nothing is served.
    """
    async with session.service() as service:
        signatory = await Signatory.at(session, service)
    key = signatory.key()

    def greet(url: str, *more: str) -> None:
        link = sign_in_link(url, signatory.origin, key)
        lines = [f"This link signs you in as {signatory.name}, once, within 15 minutes:", "", f"  {link}", ""]
        session.report({"link": link}, [*lines, *more])

    if url := team_url(session):
        greet(url)
        return
    from pointsman.cli.commands.serving import stop_signal
    from pointsman.http.app import serving
    from pointsman.service.tenants import Tenants

    port = _usual_port() if port is None else port
    async with (
        Tenants.open(load_config(session.config), works=False) as tenants,
        serving(tenants, HOST, port),
    ):
        stop = stop_signal()
        greet(tenants.url, "Ctrl-C closes the console. Your agents go on.")
        await stop.wait()


def _usual_port() -> int:
    """The one that invitations name, if it is free."""
    from pointsman.http.app import listen

    try:
        listen(HOST, PORT).close()
    except BadInput:
        return 0
    return PORT
