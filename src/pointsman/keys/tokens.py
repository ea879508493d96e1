"""Bearer tokens: an agent's, which is random, and a person's, which they sign themselves."""

import secrets
from collections.abc import Callable

import msgspec

from pointsman.ledger.note import b64
from pointsman.rules.canonical import canonical, sha256
from pointsman.rules.signatures import b64url, signed_by, unb64url

PERSONAL = "pmp_"
LIFETIME_MS = 5 * 60_000


def new_agent_token() -> str:
    return "pma_" + secrets.token_urlsafe(32)


def token_digest(token: str) -> str:
    """A token is long and random, so a plain hash is as good as a slow one."""
    return sha256(token.encode())


class Claim(msgspec.Struct, frozen=True):
    key: str
    host: str  # so that one server cannot use it at another
    tenant: str
    expires: int

    def statement(self) -> bytes:
        return canonical({"format": "pointsman.sign-in/1", **msgspec.structs.asdict(self)})


def personal_token(claim: Claim, sign: Callable[[bytes], bytes]) -> str:
    return f"{PERSONAL}{b64url(msgspec.json.encode(claim))}.{b64url(sign(claim.statement()))}"


def read_personal_token(token: str, host: str, now: int) -> Claim | None:
    """The claim, if its own key signed it for this host and this time."""
    try:
        body, signature = map(unb64url, token.removeprefix(PERSONAL).split("."))
        claim = msgspec.json.decode(body, type=Claim)
    except (ValueError, RecursionError):
        return None
    current = claim.host == host and now < claim.expires <= now + 2 * LIFETIME_MS
    return claim if current and signed_by([claim.key], b64(signature), claim.statement()) else None
