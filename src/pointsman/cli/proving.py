"""checkpoint, trust, proof and verify. The store is imported only by what opens it."""

import asyncio
import io
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import msgspec
import typer
from typer import Argument, Option

from pointsman.cli import proof_files
from pointsman.cli.options import ConfigFile, Json
from pointsman.cli.proof_files import Outside, Require, TrustFile, load_checkpoints, load_trust
from pointsman.cli.target import chosen_server
from pointsman.core.errors import BadInput
from pointsman.core.text import visible_json
from pointsman.ledger.note import Checkpoint, b64
from pointsman.ledger.proof import Trust, read_trust
from pointsman.verify.checks import Check, Report
from pointsman.verify.proofs import Verifier

if TYPE_CHECKING:
    from pointsman.site import Site

_Local = Callable[["Site"], AsyncIterator[bytes]]
_WORTH_A_BAR = 10_000


def _fetch(
    config: Path | None, local: _Local, take: Callable[[bytes], object], path: str, **query: str
) -> None:
    """From the store, or from that path of the server that --server names."""
    from pointsman.cli.session import open_desk

    async def run() -> None:
        async with open_desk(config) as desk:
            remote: Any = desk
            async for chunk in remote.download(path, **query) if desk.remote else local(desk.site):
                take(chunk)

    asyncio.run(run())


def checkpoint(config: ConfigFile = None, as_json: Json = False) -> None:
    """Sign the ledger and write its checkpoint. Keep it elsewhere: a rollback shows against it."""

    async def signed(site: "Site") -> AsyncIterator[bytes]:
        yield (await site.engine.checkpoints.for_export()).note.encode()

    told = bytearray()
    _fetch(config, signed, told.extend, "/checkpoint")
    origin, size, root, note = Checkpoint.parse(told.decode(errors="replace"))
    fields = {"origin": origin, "size": size, "root": b64(root), "note": note}
    sys.stdout.buffer.write((visible_json(fields, indent=2) + "\n" if as_json else note).encode())


def trust(config: ConfigFile = None, as_json: Json = False) -> None:
    """Write the trust file, in JSON: the ledger's keys, its people's keys and its policies."""
    from pointsman.engine.proofs import export

    async def made(site: "Site") -> AsyncIterator[bytes]:
        yield msgspec.json.encode(await export.trust(site.store))

    told = bytearray()
    _fetch(config, made, told.extend, "/trust")
    typer.echo(visible_json(msgspec.to_builtins(read_trust(told.decode(errors="replace"))), indent=2))


def proof(
    subject: Annotated[str | None, Argument(metavar="[ID]", help="An action, a task or a change.")] = None,
    everything: Annotated[bool, Option("--all", help="The whole ledger.")] = False,
    receipt: Annotated[bool, Option("--receipt", help="Only the action's request and outcome.")] = False,
    disclose: Annotated[
        list[str] | None,
        Option(
            "--disclose",
            metavar="WHAT",
            help="all (the default), none, a value such as args or result, or TOOL:VALUE. May be repeated.",
        ),
    ] = None,
    outside: Outside = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Write a proof, in JSON Lines, that `pointsman verify` checks with no store."""
    from pointsman.engine.proofs import export

    if (subject is None) != everything:
        raise BadInput("Give an ID, or --all for the whole ledger, but not both.")
    if receipt and (everything or disclose or outside):
        raise BadInput("--receipt takes an action's ID and no other choice.")
    if chosen_server() and (receipt or outside):
        raise BadInput("--receipt and --checkpoint need the store. Leave out --server.")
    earlier, choices = load_checkpoints(outside), disclose or ["all"]

    async def lines(site: "Site") -> AsyncIterator[bytes]:
        store, checkpoints = site.store, site.engine.checkpoints
        if receipt and subject:
            yield await export.receipt(store, checkpoints, subject)
            return
        async for chunk in export.proof(store, checkpoints, subject, choices, earlier):
            yield chunk

    path = f"/proofs/{quote(subject or 'all', safe='')}"
    _fetch(config, lines, sys.stdout.buffer.write, path, disclose=",".join(choices))


def verify(
    path: Annotated[
        Path | None,
        Argument(metavar="[PROOF]", help="A proof, a bundle, or - for input. Default: the store."),
    ] = None,
    trust_file: TrustFile = None,
    outside: Outside = None,
    require: Require = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Check a proof, with no store or configuration; or check the live store."""
    earlier = load_checkpoints(outside)
    if path is None:
        report = _verify_live(config, load_trust(trust_file) if trust_file else None, earlier, require or [])
    else:
        with Verifier(load_trust(trust_file), earlier, require or []) as verifier:
            report = _verify_file(verifier, path)
    proof_files.say_report(report, as_json)
    if not report.ok:
        raise typer.Exit(1)


def _verify_file(verifier: Verifier, path: Path) -> Report:
    from pointsman.evidence.bundle import is_bundle, read_bundle

    if path.is_file() and is_bundle(path):
        bundle = read_bundle(path)
        verifier.read(io.BytesIO(bundle.proof))
        verifier.findings.applies(Check.EVIDENCE)
        for problem in bundle.problems:
            verifier.findings.fail(Check.EVIDENCE, problem)
    else:
        with proof_files.open_proof(path) as file:
            verifier.read(file)
    return verifier.report()


def _verify_live(
    config: Path | None, trusted: Trust | None, earlier: list[Checkpoint], require: list[str]
) -> Report:
    from pointsman.config.load import load_config
    from pointsman.engine.proofs.live_store import verify_store
    from pointsman.site import Site

    async def run() -> Report:
        async with Site.open(load_config(config), "inspects") as site:
            if (outside := site.engine.checkpoints.outside) and (remembered := outside.recall()):
                earlier.append(remembered)
            with proof_files.progress(site.store.size, site.store.size > _WORTH_A_BAR) as advance:
                return await verify_store(site.store, trusted, earlier, require, advance)

    return asyncio.run(run())
