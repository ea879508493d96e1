"""Signing in to the console by passkey, one-time link or invitation, and the session that follows."""

import hmac
import secrets
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace

from pointsman.ledger.note import b64
from pointsman.rules.canonical import canonical, sha256
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Governance, Invite, Redeem
from pointsman.rules.reviews import Person
from pointsman.service import links, passkeys
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from pointsman.service.tenants import Tenants
from pointsman.service.view_types import HaltView, Json
from pointsman.service.views import halt_view
from pointsman.store import sessions
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

LIFETIME_S = 12 * 3600  # longer than any proof lives, so that a used one is remembered for long enough
_CHALLENGE_MS = 10 * 60 * 1000


class SignIn(NamedTuple):
    """A session. What it says of the ledger is as this process last read it."""

    runtime: Runtime
    person: Person  # with the roles of this session
    cookie: str

    @property
    def service(self) -> PersonService:
        return PersonService(self.runtime, self.person)

    @property
    def csrf(self) -> str:
        return _digest(f"csrf {self.cookie}")

    @property
    def tenant(self) -> str:
        return self.runtime.store.tenant

    @property
    def origin(self) -> str:
        return self.runtime.store.governance.origin

    @property
    def ledger_size(self) -> int:
        return self.runtime.store.size

    @property
    def halts(self) -> list[HaltView]:
        return [halt_view(halt) for halt in self.runtime.store.governance.halts.values()]


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace"))


async def begin(runtime: Runtime, name: str, proof: str, only: Iterable[str] = ()) -> str:
    """Returns the cookie. `proof` names the link, challenge or login that was used: each works once.

    `only` narrows the person's roles. It lies in the cookie, which is found by a digest of all of it.
    """
    cookie = ":".join(map(quote, (runtime.store.tenant, secrets.token_urlsafe(32), *only)))

    def insert(tx: Transaction) -> None:
        if (person := tx.governance.people.get(name)) is None:
            raise Refused(f"{name} is not an enrolled person. Ask for an invitation.")
        if sessions.is_used(tx, _digest(proof)):
            raise Refused("That works only once, and has been used. Sign in afresh.")
        sessions.add(tx, _digest(cookie), _digest(proof), name, person.since, tx.now + LIFETIME_S * 1000)

    await runtime.store.write(insert)
    return cookie


async def find(tenants: Tenants, cookie: str) -> SignIn | None:
    """The cookie's session, which ends with the enrolment under which it began."""
    tenant, *rest = map(unquote, cookie.split(":"))
    if (runtime := tenants.runtimes.get(tenant)) is None:
        return None

    def holder(tx: Transaction) -> Person | None:
        held = sessions.holder(tx, _digest(cookie))
        if held and (person := tx.governance.people.get(held[0])) and person.since == held[1]:
            only = rest[1:] or person.roles
            return replace(person, roles=tuple(role for role in person.roles if role in only))
        return None

    person = await runtime.store.read(holder)
    return SignIn(runtime, person, cookie) if person else None


async def end(session: SignIn) -> None:
    await session.runtime.store.write(lambda tx: sessions.end(tx, _digest(session.cookie)))


async def _governances(tenants: Tenants) -> list[tuple[Runtime, Governance]]:
    runtimes = list(tenants.runtimes.values())
    return [(runtime, await runtime.store.read(lambda tx: tx.governance)) for runtime in runtimes]


async def with_link(tenants: Tenants, secret: str) -> str:
    """Begin a session from a link of `pointsman console`. Returns its cookie, or raises Refused."""
    for runtime, governance in await _governances(tenants):
        if held := links.link_holder(tenants.url, governance, secret):
            return await begin(runtime, *held)
    raise Refused("This link has lapsed, or is not whole. Run `pointsman console` for a new one.")


def _ticket_store(tenants: Tenants) -> Store:
    return tenants.runtimes[min(tenants.runtimes)].store


def _ticket(tx: Transaction, body: str = "") -> str:
    """A challenge that needs no row until it is answered."""
    body = body or f"{tx.now + _CHALLENGE_MS}.{secrets.token_hex(16)}"
    return f"{body}.{tx.keyed('sign-in', body)}"


def _is_good(tx: Transaction, ticket: str) -> bool:
    ours = hmac.compare_digest(_ticket(tx, ticket.rpartition(".")[0]).encode(), ticket.encode())
    return ours and int(ticket.partition(".")[0]) > tx.now


def _sign_in_statement(url: str, ticket: str) -> bytes:
    return canonical({"format": "pointsman.sign-in/1", "url": url, "ticket": ticket})


async def challenge(tenants: Tenants, ticket: str = "") -> tuple[str, Json]:
    """A ticket, new unless one is given, and the options with which a browser has a passkey sign it."""
    ticket = ticket or await _ticket_store(tenants).read(_ticket)
    return ticket, passkeys.request_options(tenants.url, _sign_in_statement(tenants.url, ticket), [])


async def with_passkey(tenants: Tenants, ticket: str, handle: str, signature: str) -> str:
    """Begin a session from the answer to a challenge. Returns its cookie, or raises Refused."""
    if not await _ticket_store(tenants).read(lambda tx: _is_good(tx, ticket)):
        raise Refused("That took too long. Try again.")
    statement = _sign_in_statement(tenants.url, ticket)
    for runtime, governance in await _governances(tenants):
        for person in governance.people.values():
            named = passkeys.handle(governance.origin, person.name) == handle
            if named and passkeys.asserted_here(tenants.url, person, signature, statement):
                return await begin(runtime, person.name, ticket)
    raise Refused("That passkey is not enrolled here. Choose another, or ask for an invitation.")


async def _invitation(tenants: Tenants, secret: str) -> tuple[Runtime, Invite]:
    line = links.invitation_key(secret).line

    def waiting(tx: Transaction) -> Invite | None:
        invitations = tx.governance.invitations.values()
        return next((each for each in invitations if each.key == line and each.expires > tx.now), None)

    for runtime in list(tenants.runtimes.values()):
        if found := await runtime.store.read(waiting):
            return runtime, found
    raise Refused("This invitation is not approved yet, is used, or has lapsed. Ask whoever sent it.")


async def invitee(tenants: Tenants, secret: str) -> Person | Invite:
    """Whom an invitation is for, or raises Refused. It uses nothing up, as mail scanners open links too."""
    runtime, invited = await _invitation(tenants, secret)
    return runtime.store.governance.people.get(invited.name) or invited


def _join_statement(secret: str) -> bytes:
    return f"pointsman.join/1 {secret}".encode()


async def join_options(tenants: Tenants, secret: str) -> Json:
    """The options with which an invitee's browser makes a passkey. Raises Refused."""
    runtime, invited = await _invitation(tenants, secret)
    origin = runtime.store.governance.origin
    return passkeys.creation_options(tenants.url, origin, invited.name, _join_statement(secret))


async def join(tenants: Tenants, secret: str, credential: Json) -> str:
    """Enrol an invitee's new passkey, and begin a session. Returns its cookie, or raises Refused."""
    runtime, invited = await _invitation(tenants, secret)
    key = passkeys.registered_key(tenants.url, credential, _join_statement(secret))
    change = Redeem(name=invited.name, key=key)
    signature = b64(links.invitation_key(secret).sign(change.statement(runtime.store.governance.origin)))
    await PersonService(runtime).propose(replace(change, signature=signature))
    return await begin(runtime, invited.name, invited.key)
