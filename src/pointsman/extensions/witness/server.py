"""A witness, by C2SP's tlog-witness protocol. It cosigns only what extends all that it cosigned before."""

import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from pointsman.http.perimeter import read_body
from pointsman.keys.keys import Key
from pointsman.ledger import merkle
from pointsman.ledger.note import COSIGNATURE, LONGEST_NOTE, Checkpoint, VerifierKey, unb64
from pointsman.ledger.proof import Trust
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput

_REQUEST = re.compile(r"old (0|[1-9][0-9]{0,17})\n((?:[A-Za-z0-9+/]{43}=\n){0,63})\n(.*)", re.DOTALL)


def _say(status: int, text: str) -> Response:
    return PlainTextResponse(f"{text}\n", status)


def _parsed(body: bytes) -> tuple[int, list[bytes], Checkpoint]:
    with suppress(UnicodeError, BadInput):
        if parts := _REQUEST.fullmatch(body.decode()):
            return int(parts[1]), list(map(unb64, parts[2].split())), Checkpoint.parse(parts[3])
    raise BadInput("Expected `old SIZE`, a consistency proof, a blank line and a checkpoint.")


class Witness:
    def __init__(self, name: str, key: Key, trust: Trust, memory: Path) -> None:
        self._name, self._key, self._trust, self._memory = name, key, trust, memory
        self.verifier_key = VerifierKey(name, key.public, COSIGNATURE)
        try:
            with closing(self._connect()) as seen:
                seen.execute("CREATE TABLE IF NOT EXISTS seen (ledger TEXT PRIMARY KEY, note TEXT NOT NULL)")
        except sqlite3.Error as error:
            raise BadInput(
                f"{memory} cannot be used: {error}. Restore it, or name another --folder."
            ) from None

    def application(self) -> Starlette:
        routes = [
            Route("/add-checkpoint", self._add, methods=["POST"]),
            Route("/{ledger}/checkpoint", self._get),
        ]
        return Starlette(routes=routes)

    def _connect(self) -> sqlite3.Connection:
        seen = sqlite3.connect(self._memory, isolation_level=None)
        seen.execute("PRAGMA fullfsync=ON")  # on macOS, or a power cut could make it forget what it cosigned
        return seen

    async def _get(self, request: Request) -> Response:
        with closing(self._connect()) as seen:
            latest = _latest(seen, request.path_params["ledger"])
        return PlainTextResponse(latest.note) if latest else _say(404, "Nothing of that ledger was seen.")

    async def _add(self, request: Request) -> Response:
        try:
            old, path, checkpoint = _parsed(await read_body(request.receive, LONGEST_NOTE))
        except BadInput as error:
            return _say(413 if error.code == "too_large" else 400, str(error))
        if not (keys := [key for key in self._trust.log_keys() if key.name == checkpoint.origin]):
            return _say(404, "That ledger is not in this witness's trust file.")
        if not checkpoint.signed_by(key for key in keys if self._trust.good_at(str(key), checkpoint.size)):
            return _say(403, "The checkpoint is not signed by a key in this witness's trust file.")
        if old > checkpoint.size:
            return _say(400, "The old size is larger than the checkpoint's.")
        return self._cosign(old, path, checkpoint)

    def _cosign(self, old: int, path: list[bytes], checkpoint: Checkpoint) -> Response:
        ledger = sha256(checkpoint.origin.encode())
        with closing(self._connect()) as seen:
            seen.execute("BEGIN IMMEDIATE")
            latest = _latest(seen, ledger)
            if old != (size := latest.size if latest else 0):
                return Response(f"{size}\n", 409, {"content-type": "text/x.tlog.size"})
            if latest and old:
                consistent = merkle.extends(checkpoint.root, checkpoint.size, latest.root, old, path)
            else:
                consistent = not path and (checkpoint.size > 0 or checkpoint.root == merkle.EMPTY_ROOT)
            if not consistent:
                return _say(422, "The checkpoint does not extend the last one that this witness saw.")
            line = checkpoint.cosignature(self._name, self._key, int(time.time()))
            note = checkpoint.note.removesuffix("\n") + "\n" + line
            if checkpoint.size > old or latest is None:
                seen.execute(
                    "INSERT OR REPLACE INTO seen VALUES (?, ?)", (ledger, _bounded(note, checkpoint))
                )
            seen.execute("COMMIT")
        return PlainTextResponse(line)


def _bounded(note: str, checkpoint: Checkpoint) -> str:
    """A note that is at a limit already is kept as it came, so that it can be read again."""
    try:
        return Checkpoint.parse(note).note
    except BadInput:
        return checkpoint.note


def _latest(seen: sqlite3.Connection, ledger: str) -> Checkpoint | None:
    row = seen.execute("SELECT note FROM seen WHERE ledger = ?", (ledger,)).fetchone()
    return Checkpoint.parse(row[0]) if row else None
