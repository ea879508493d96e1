"""One-time links. The secret is in the fragment, which reaches no log and no Referer header."""

import os
import secrets
import time
from collections.abc import Iterable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pointsman.keys.keys import Key
from pointsman.ledger.note import b64
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Governance, Invite
from pointsman.rules.signatures import b64url, signed_by, unb64url

INVITATION_LASTS = "3d"
_SIGN_IN_S = 15 * 60


def invitation(url: str, name: str, roles: Iterable[str], lasts_ms: int) -> tuple[Invite, str]:
    """The change to review, and the link that it makes good."""
    secret, expires = b64url(os.urandom(32)), int(time.time() * 1000) + lasts_ms
    change = Invite(
        name=name, roles=tuple(dict.fromkeys(roles)), key=invitation_key(secret).line, expires=expires
    )
    return change, f"{url}/join#{secret}"


def invitation_key(secret: str) -> Key:
    try:
        return Key(Ed25519PrivateKey.from_private_bytes(unb64url(secret)))
    except ValueError:
        raise Refused("This link is not whole. Copy all of it, and open it again.") from None


def sign_in_link(url: str, origin: str, key: Key) -> str:
    ticket = f"{int(time.time()) + _SIGN_IN_S}.{secrets.token_hex(8)}"
    return f"{url}/sign-in#{ticket}.{b64url(key.sign(_statement(url, origin, ticket)))}"


def link_holder(url: str, governance: Governance, fragment: str) -> tuple[str, str] | None:
    """Whose key signed a link that is still good, and the link's ticket."""
    ticket, _, signed = fragment.rpartition(".")
    try:
        left_s, signature = int(ticket.partition(".")[0]) - int(time.time()), b64(unb64url(signed))
    except ValueError:
        return None
    if not 0 < left_s <= 2 * _SIGN_IN_S:
        return None
    statement = _statement(url, governance.origin, ticket)
    people = governance.people.values()
    return next(((each.name, ticket) for each in people if signed_by(each.keys, signature, statement)), None)


def _statement(url: str, origin: str, ticket: str) -> bytes:
    return canonical({"format": "pointsman.link/1", "origin": origin, "url": url, "ticket": ticket})
