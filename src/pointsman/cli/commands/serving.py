"""serve, and the small servers that run beside it: signer, admission and witness."""

import asyncio
import gc
import signal
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from click import argument, option

from pointsman.cli.commands.auditing import TRUST
from pointsman.cli.options import (
    HOST,
    ON_FILE,
    ON_STORE,
    PORT,
    Option,
    command,
    file_option,
    flag,
    port_option,
)
from pointsman.cli.output import path, say, table, warn
from pointsman.cli.session import Session
from pointsman.config.load import load_config
from pointsman.config.settings import AdmissionSpec, TlsSpec
from pointsman.http.app import context_for
from pointsman.keys.keys import Key
from pointsman.keys.private_files import private_folder
from pointsman.ledger.note import KEY_NAME
from pointsman.rules.errors import BadInput, Mistake
from pointsman.service.runtime import Runtime
from pointsman.service.verifying import load_trust

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_SHORTEST_SECRET = 32


def _address(port: int, host_help: str = "Where to listen.") -> tuple[Option, ...]:
    return option("--host", metavar="HOST", default=HOST, show_default=True, help=host_help), port_option(
        port
    )


def stop_signal() -> asyncio.Event:
    """Take it before saying that a server is up, so that a signal that follows at once is handled."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop


async def _run(app: "ASGIApp", host: str, port: int, tls: ssl.SSLContext | None, *lines: str) -> None:
    from pointsman.http.app import listen, running

    async with running(app, listener := listen(host, port), tls):
        stop = stop_signal()
        say([f"Listening on {host}, port {listener.getsockname()[1]}.", *lines])
        await stop.wait()


@command(_address(PORT, "Anything but loopback needs `public_url`."), ON_FILE, reports=False)
@flag("--production", help="Refuse to start on what is unsafe.")
async def serve(session: Session, host: str, port: int, production: bool) -> None:
    """Serve a team: MCP at /mcp, the REST API at /v1, and the console."""
    settings = load_config(session.config)
    from pointsman.chat.matrix import in_room
    from pointsman.cli.commands.check import refuse_hazards
    from pointsman.http.app import serving
    from pointsman.service.tenants import Tenants

    if production:
        await refuse_hazards(settings)
    async with Tenants.open(settings) as tenants, serving(tenants, host, port) as port, in_room(tenants):
        gc.freeze()
        stop = stop_signal()
        for tenant, runtime in tenants.runtimes.items():
            if runtime.unapplied:
                warn(f"writes of the tenant {tenant} will be denied. {runtime.unapplied}")
        rows = [("Console", tenants.url), ("MCP", f"{tenants.url}/mcp"), ("REST", f"{tenants.url}/v1")]
        say([f"Listening on {host}, port {port}.", *table(rows, "  ")])
        if not any(runtime.governance.agents for runtime in tenants.runtimes.values()):
            say(["No agent has a token yet: pointsman agents add NAME"])
        await stop.wait()


@command(_address(8703), reports=False)
@argument("folder", metavar="DIR", type=path)
@option("--certificate", metavar="FILE", required=True, help="This server's, in PEM.")
@option("--private-key", metavar="FILE", required=True, help="The certificate's key.")
@option("--client-ca", metavar="FILE", required=True, help="An authority that vouches only for gateways.")
async def signer(_session: Session, folder: Path, host: str, port: int, **files: str) -> None:
    """Hold the signing keys in another process, behind mutual TLS.

    DIR holds log.key and passport.key, or gets them.
    """
    from pointsman.extensions.signer.server import application

    if not files["client_ca"]:
        raise BadInput("--client-ca is empty, which would let anyone sign. Name a PEM file.")
    tls = context_for(TlsSpec(**files), Path())
    if not any(folder.glob("*.key")):
        for use in ("log", "passport"):
            Key().save(private_folder(folder) / f"{use}.key")
    keys = {file.stem: Key.load(file) for file in sorted(folder.glob("*.key"))}
    await _run(
        application(keys), host, port, tls, *(f"  /keys/{name}  {key.line}" for name, key in keys.items())
    )


@command(_address(8702), ON_STORE, reports=False)
async def admission(session: Session, host: str, port: int) -> None:
    """Answer a Kubernetes API server, as its admission webhook.

    /changes asks for passports, and /pods checks agents' pods.
    """
    from pointsman.extensions.kubernetes.webhook import Webhook

    settings = load_config(session.config)
    if settings.spec.admission is None:
        raise BadInput("The file has no `admission:`. Give it `tls:`, with a certificate and a private_key.")
    spec: AdmissionSpec = settings.expanded("admission")
    if not spec.tls.client_ca and len(spec.secret or "") < _SHORTEST_SECRET:
        with settings.file.located():
            needs = f"give `tls.client_ca`, or a `secret` of {_SHORTEST_SECRET} characters or more"
            raise Mistake(("admission",), f"{needs}, or anyone could speak for the API server.")
    tls = context_for(spec.tls, settings.folder)
    async with Runtime.open(settings) as runtime:
        runtime.keys.passport_signer()
        await runtime.work()
        await _run(Webhook(runtime, spec).application(), host, port, tls)


@command(_address(8701), reports=False)
@argument("name")
@TRUST
@file_option("--folder", metavar="DIR", default="witness", help="For its key and memory. Default: ./witness.")
async def witness(
    _session: Session, name: str, trust_file: Path | None, folder: Path, host: str, port: int
) -> None:
    """Cosign checkpoints, as long as each extends the last.

    It serves the ledgers in the trust file, and signs under NAME, such as audit.example.com.
    """
    from pointsman.extensions.witness.server import Witness

    if trust_file is None:
        raise BadInput("Name the ledgers to witness with --trust FILE. `pointsman trust` writes one.")
    if not KEY_NAME.fullmatch(name) or not name.isprintable():
        raise BadInput("A witness's name has no space and no plus sign.")
    trust = load_trust(trust_file)
    if not folder.exists():
        private_folder(folder)
    Key().save(folder / "witness.key")
    made = Witness(name, Key.load(folder / "witness.key"), trust, folder / "seen.db")
    await _run(made.application(), host, port, None, f"Key: {made.verifier_key}")
