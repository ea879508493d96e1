"""Sessions lie in the store, so that any replica honours one and signing out ends it everywhere."""

import secrets
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace

from pointsman.core.canonical import sha256
from pointsman.core.errors import Refused
from pointsman.core.reviews import Person
from pointsman.hub import Hub
from pointsman.site import Site
from pointsman.store.transaction import Transaction

LIFETIME_S = 12 * 3600  # longer than any proof lives, so that a used one is remembered for long enough


class Session(NamedTuple):
    site: Site
    person: Person
    cookie: str

    @property
    def csrf(self) -> str:
        return _digest(f"csrf {self.cookie}")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace"))


async def begin(site: Site, name: str, proof: str, only: Iterable[str] = ()) -> str:
    """Returns the cookie. `proof` names the link, challenge or login that was used: each works once.

    `only` narrows the person's roles. It lies in the cookie, which is found by a digest of all of it.
    """
    cookie = ":".join(map(quote, (site.store.tenant, secrets.token_urlsafe(32), *only)))

    def insert(tx: Transaction) -> None:
        if (person := tx.governance.people.get(name)) is None:
            raise Refused(f"{name} is not an enrolled person. Ask for an invitation.")
        if tx.connection.rows("SELECT 1 FROM sessions WHERE proof = ?", _digest(proof)):
            raise Refused("That works only once, and has been used. Sign in afresh.")
        tx.query("DELETE FROM sessions WHERE tenant = ? AND expires < ?", tx.now)
        tx.query(
            """INSERT INTO sessions (tenant, token, proof, person, enrolment, expires)
            VALUES (?, ?, ?, ?, ?, ?)""",
            *(_digest(cookie), _digest(proof), name, person.since, tx.now + LIFETIME_S * 1000),
        )

    await site.store.write(insert)
    return cookie


async def find(hub: Hub, cookie: str) -> Session | None:
    """A session ends with the enrolment under which it began."""
    tenant, *rest = map(unquote, cookie.split(":"))
    if (site := hub.sites.get(tenant)) is None:
        return None

    def holder(tx: Transaction) -> Person | None:
        for name, enrolment in tx.query(
            "SELECT person, enrolment FROM sessions WHERE tenant = ? AND token = ? AND expires > ?",
            *(_digest(cookie), tx.now),
        ):
            if (person := tx.governance.people.get(name)) and person.since == enrolment:
                only = rest[1:] or person.roles
                return replace(person, roles=tuple(role for role in person.roles if role in only))
        return None

    person = await site.store.read(holder)
    return Session(site, person, cookie) if person else None


async def end(session: Session) -> None:
    def disown(tx: Transaction) -> None:
        # The row stays, so that its proof stays used.
        tx.query("UPDATE sessions SET person = '' WHERE tenant = ? AND token = ?", _digest(session.cookie))

    await session.site.store.write(disown)
