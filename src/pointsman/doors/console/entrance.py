"""Signing in with a passkey or a one-time link, joining by invitation, and signing out."""

import hmac
import re
import secrets
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import HTMLResponse, JSONResponse, Response

from pointsman.core.canonical import canonical
from pointsman.core.changes import Invite, Redeem
from pointsman.core.errors import Refused
from pointsman.core.governance import Governance
from pointsman.desk import Desk
from pointsman.doors.console import links, passkeys, sessions
from pointsman.doors.console.visit import Visit
from pointsman.hub import Hub
from pointsman.ledger.note import b64
from pointsman.site import Site
from pointsman.store.transaction import Transaction

_CHALLENGE_MS = 10 * 60 * 1000


class PasskeyForm(Struct):
    next: str = ""
    ticket: str = ""
    signature: str = ""
    handle: str = ""


class LinkForm(Struct):
    secret: str
    next: str = ""
    credential: dict[str, Any] | None = None


def own_path(wanted: str) -> str:
    """Where to go after signing in: never to another site."""
    return wanted if re.fullmatch(r"/(\w[\w/.?=&%+@-]*)?", wanted, re.ASCII) else "/"


async def _tenants(hub: Hub) -> list[tuple[Site, Governance]]:
    return [(site, await site.store.read(lambda tx: tx.governance)) for site in list(hub.sites.values())]


async def _enter(visit: Visit, site: Site, name: str, proof: str, wanted: str) -> Response:
    cookie = await sessions.begin(site, name, proof)
    return visit.keep(JSONResponse({"go": own_path(wanted)}), "session", cookie, sessions.LIFETIME_S)


async def sign_in_page(visit: Visit) -> Response:
    wanted = own_path(visit.query("next"))
    oidc = bool(visit.hub.oidc and visit.hub.oidc.client_id)
    return HTMLResponse(visit.html("sign_in.html", next=wanted, oidc=oidc))


def _ticket(tx: Transaction, body: str = "") -> str:
    """A challenge that needs no row until it is answered."""
    body = body or f"{tx.now + _CHALLENGE_MS}.{secrets.token_hex(16)}"
    return f"{body}.{tx.keyed('sign-in', body)}"


def _is_good(tx: Transaction, ticket: str) -> bool:
    ours = hmac.compare_digest(_ticket(tx, ticket.rpartition(".")[0]).encode(), ticket.encode())
    return ours and int(ticket.partition(".")[0]) > tx.now


async def with_passkey(visit: Visit) -> Response:
    form, hub = await visit.form(PasskeyForm), visit.hub
    store = hub.sites[min(hub.sites)].store
    ticket = form.ticket or await store.read(_ticket)
    statement = canonical({"format": "pointsman.sign-in/1", "url": hub.url, "ticket": ticket})
    if not form.signature:
        options = passkeys.request_options(hub.url, statement, [])
        return JSONResponse({"get": options, "with": {"ticket": ticket}})
    if not await store.read(lambda tx: _is_good(tx, ticket)):
        raise Refused("That took too long. Try again.")
    for site, governance in await _tenants(hub):
        for person in governance.people.values():
            named = passkeys.handle(governance.origin, person.name) == form.handle
            if named and passkeys.asserted_here(hub.url, person, form.signature, statement):
                return await _enter(visit, site, person.name, ticket, form.next)
    raise Refused("That passkey is not enrolled here. Choose another, or ask for an invitation.")


async def with_link(visit: Visit) -> Response:
    form = await visit.form(LinkForm)
    for site, governance in await _tenants(visit.hub):
        if held := links.link_holder(visit.hub.url, governance, form.secret):
            return await _enter(visit, site, *held, form.next)
    raise Refused("This link has lapsed, or is not whole. Run `pointsman console` for a new one.")


async def join_page(visit: Visit) -> Response:
    return HTMLResponse(visit.html("join.html"))


async def _invitation(hub: Hub, secret: str) -> tuple[Site, Invite]:
    line = links.invitation_key(secret).line

    def find(tx: Transaction) -> Invite | None:
        waiting = tx.governance.invitations.values()
        return next((each for each in waiting if each.key == line and each.expires > tx.now), None)

    for site in list(hub.sites.values()):
        if found := await site.store.read(find):
            return site, found
    raise Refused(links.NO_INVITATION)


async def welcome(visit: Visit) -> Response:
    """Opening a link uses nothing up, since mail scanners open links too."""
    form = await visit.form(LinkForm)
    site, invited = await _invitation(visit.hub, form.secret)
    enrolled = site.store.governance.people.get(invited.name)
    return JSONResponse({"html": visit.html("welcome.html", person=enrolled or invited, secret=form.secret)})


async def join(visit: Visit) -> Response:
    form, url = await visit.form(LinkForm), visit.hub.url
    site, invited = await _invitation(visit.hub, form.secret)
    origin, statement = site.store.governance.origin, f"pointsman.join/1 {form.secret}".encode()
    if form.credential is None:
        return JSONResponse({"create": passkeys.creation_options(url, origin, invited.name, statement)})
    change = Redeem(name=invited.name, key=passkeys.registered_key(url, form.credential, statement))
    signature = b64(links.invitation_key(form.secret).sign(change.statement(origin)))
    await Desk(site).propose(replace(change, signature=signature), "")
    return await _enter(visit, site, invited.name, invited.key, "/")


async def sign_out(visit: Visit) -> Response:
    await sessions.end(visit.session)
    return visit.keep(JSONResponse({"go": "/sign-in"}), "session", "", 0)
