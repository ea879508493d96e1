"""proof, trust and checkpoint: what an auditor is given."""

import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from click import argument, option

from pointsman.cli.commands.proof_files import OUTSIDE, load_checkpoints
from pointsman.cli.options import ANYWHERE, command, flag
from pointsman.cli.output import write_json
from pointsman.cli.session import Session
from pointsman.core.errors import BadInput
from pointsman.desk import Desk
from pointsman.engine.proofs import export
from pointsman.ledger.note import Checkpoint, b64
from pointsman.ledger.proof import read_trust


def _download(desk: Any, path: str, **query: str) -> AsyncIterator[bytes]:
    chunks: AsyncIterator[bytes] = desk.download(path, **query)
    return chunks


async def _fetch(desk: Desk, path: str) -> str:
    return b"".join([chunk async for chunk in _download(desk, path)]).decode(errors="replace")


@command(ANYWHERE)
@argument("subject", metavar="[ID]", required=False)
@flag("--all", "everything", help="The whole ledger.")
@flag("--receipt", help="Only the action's request and outcome.")
@option(
    "--disclose",
    metavar="WHAT",
    multiple=True,
    help="all (the default), none, a value such as args or result, or TOOL:VALUE. May be repeated.",
)
@OUTSIDE
async def proof(
    session: Session,
    subject: str | None,
    everything: bool,
    receipt: bool,
    disclose: tuple[str, ...],
    outside: tuple[Path, ...],
) -> None:
    """Write the proof of an action, a task, a change or everything.

    It is JSON Lines, which `pointsman verify` checks with no store.
    """
    if (subject is None) != everything:
        raise BadInput("Give an ID, or --all for the whole ledger, but not both.")
    if receipt and (everything or disclose or outside):
        raise BadInput("--receipt takes an action's ID and no other choice.")
    if session.server and outside:
        raise BadInput(
            "--checkpoint needs the store. Leave out --server, or use it with `verify` on `--all`."
        )
    earlier, choices, write = load_checkpoints(outside), list(disclose or ["all"]), sys.stdout.buffer.write
    async with session.desk() as desk:
        if desk.remote:
            name = quote(subject or "all", safe="")
            path = f"/actions/{name}/receipt" if receipt else f"/proofs/{name}"
            chunks = _download(desk, path, disclose=",".join(choices))
        elif receipt and subject:
            write(await export.receipt(desk.site.store, desk.site.engine.checkpoints, subject))
            return
        else:
            chunks = export.proof(desk.site.store, desk.site.engine.checkpoints, subject, choices, earlier)
        async for chunk in chunks:
            write(chunk)


@command(ANYWHERE)
async def trust(session: Session) -> None:
    """Write the trust file, against which proofs are checked.

    It is JSON: the ledger's keys, its people's keys and its policies.
    """
    async with session.desk() as desk:
        made = (
            read_trust(await _fetch(desk, "/trust")) if desk.remote else await export.trust(desk.site.store)
        )
    write_json(msgspec.to_builtins(made))


@command(ANYWHERE)
async def checkpoint(session: Session) -> None:
    """Sign the ledger's size and root, and write that note.

    Keep it elsewhere: a rollback shows against it.
    """
    async with session.desk() as desk:
        if desk.remote:
            signed = Checkpoint.parse(await _fetch(desk, "/checkpoint"))
        else:
            signed = await desk.site.engine.checkpoints.for_export()
    if session.as_json:
        write_json(
            {"origin": signed.origin, "size": signed.size, "root": b64(signed.root), "note": signed.note}
        )
    else:
        sys.stdout.buffer.write(signed.note.encode())
