"""witness: a server that cosigns checkpoints."""

from pathlib import Path

from click import argument

from pointsman.cli.commands.auditing import TRUST
from pointsman.cli.commands.serving import address, run_server
from pointsman.cli.options import command, file_option
from pointsman.cli.session import Session
from pointsman.extensions.witness.server import Witness
from pointsman.keys.keys import Key
from pointsman.keys.private_files import private_folder
from pointsman.ledger.note import KEY_NAME
from pointsman.rules.errors import BadInput
from pointsman.service.verifying import load_trust


@command(address(8701), reports=False)
@argument("name")
@TRUST
@file_option("--folder", metavar="DIR", default="witness", help="For its key and memory. Default: ./witness.")
async def witness(
    _session: Session, name: str, trust_file: Path | None, folder: Path, host: str, port: int
) -> None:
    """Cosign checkpoints, as long as each extends the last.

    It serves the ledgers in the trust file, and signs under NAME, such as audit.example.com.
    """
    if trust_file is None:
        raise BadInput("Name the ledgers to witness with --trust FILE. `pointsman trust` writes one.")
    if not KEY_NAME.fullmatch(name) or not name.isprintable():
        raise BadInput("A witness's name has no space and no plus sign.")
    trust = load_trust(trust_file)
    if not folder.exists():
        private_folder(folder)
    Key().save(folder / "witness.key")
    made = Witness(name, Key.load(folder / "witness.key"), trust, folder / "seen.db")
    await run_server(made.application(), host, port, None, f"Key: {made.verifier_key}")
