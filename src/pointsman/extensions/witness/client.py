"""Asking a witness to cosign a checkpoint, by C2SP's tlog-witness protocol."""

import asyncio
import re
from functools import partial

from pointsman.audit.copies import Sighting
from pointsman.audit.publisher import Overtaken
from pointsman.config.load import Config
from pointsman.config.settings import check_url
from pointsman.ledger import merkle
from pointsman.ledger.note import COSIGNATURE, Checkpoint, VerifierKey, b64
from pointsman.rules.errors import BadInput, Mistake, StoreUnavailable
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction
from pointsman.store.tree import Tree

_TIMEOUT_S, _TRIES, _LONGEST_REPLY = 5, 3, 2**16
_SIZE = re.compile(r"[0-9]{1,18}\n?")
_REFUSALS = {
    200: "does not sign with the key in `ledger:`",
    403: "does not trust the key that signed it. Give it the current trust file",
    404: "does not know this ledger. Give it the trust file",
    422: "has seen another history of this ledger",
}


class WitnessClient:
    def __init__(self, url: str, key: VerifierKey, store: Store) -> None:
        self._url, self.key, self._store = f"{url.rstrip('/')}/add-checkpoint", key, store
        self._size = 0  # what the witness is thought to have seen

    async def cosignature(self, checkpoint: Checkpoint) -> str:
        """Its signature line. Raises StoreUnavailable."""
        self._size = min(self._size, checkpoint.size)
        for _ in range(_TRIES):
            path = await self._store.read(partial(_path, self._size, checkpoint.size))
            status, reply = await self._post("\n".join([f"old {self._size}", *path, "", checkpoint.note]))
            if status == 200 and (line := checkpoint.line_of(self.key, reply)):
                self._size = checkpoint.size
                return line
            if status != 409 or not _SIZE.fullmatch(reply):
                break
            if (size := int(reply)) > checkpoint.size:
                raise Overtaken(f"The witness {self.key.name} has seen a longer ledger, of {size:,} entries.")
            self._size = size
        raise self._refusal(status)

    async def sightings(self, stored: Checkpoint | None) -> list[Sighting]:
        """The latest checkpoint of this ledger that it has cosigned. Raises StoreUnavailable."""
        if stored is None:
            return []
        status, reply = await self._post(f"old {stored.size}\n\n{stored.note}")
        if status == 200:
            return [Sighting(stored.size)]
        if status == 409 and _SIZE.fullmatch(reply):
            return [Sighting(int(reply))]
        raise self._refusal(status)

    def _refusal(self, status: int) -> StoreUnavailable:
        why = _REFUSALS.get(status, f"answered with status {status}")
        return StoreUnavailable(f"The witness {self.key.name} {why}.")

    async def _post(self, body: str) -> tuple[int, str]:
        import httpx2

        reply = b""
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                httpx2.AsyncClient() as client,
                client.stream("POST", self._url, content=body.encode()) as response,
            ):
                async for chunk in response.aiter_bytes():
                    if len(reply := reply + chunk) > _LONGEST_REPLY:
                        break
                return response.status_code, reply.decode(errors="replace")
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            cause = type(error).__name__
            raise StoreUnavailable(f"The witness {self.key.name} cannot be reached ({cause}).") from None


def witnesses_of(config: Config, store: Store) -> list[WitnessClient]:
    witnesses = []
    for number, spec in enumerate(config.expanded("ledger", "witnesses")):
        path = ("ledger", "witnesses", number)
        with config.file.located():
            check_url((*path, "url"), spec.url)
            try:
                witnesses.append(WitnessClient(spec.url, VerifierKey.parse(spec.key, COSIGNATURE), store))
            except BadInput as error:
                raise Mistake((*path, "key"), f"{error}. `pointsman witness` prints it.") from None
    return witnesses


def _path(old: int, size: int, tx: Transaction) -> list[str]:
    return list(map(b64, merkle.consistency_path(old, size, Tree(tx).subtree)))
