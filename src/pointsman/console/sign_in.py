"""Signing in by passkey, one-time link or OpenID Connect; joining by invitation; signing out."""

import hmac
import re
import secrets
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote, urlencode

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from pointsman.config.settings import OidcSpec
from pointsman.console import links, passkeys
from pointsman.console import visit as sessions
from pointsman.console.visit import Visit
from pointsman.ledger.note import b64
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import NotFound, Refused
from pointsman.rules.governance import Governance, Invite, Redeem
from pointsman.rules.signatures import b64url
from pointsman.rules.text import shorten
from pointsman.service.auth import named_by
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from pointsman.service.tenants import Tenants
from pointsman.store.transaction import Transaction

_CHALLENGE_MS = 10 * 60 * 1000
CALLBACK = "/console/oidc/callback"
_LOGIN_S = 600
_SCOPES = ("profile", "email", "groups", "roles")  # asked for where the issuer has them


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


async def _tenants(tenants: Tenants) -> list[tuple[Runtime, Governance]]:
    return [
        (runtime, await runtime.store.read(lambda tx: tx.governance))
        for runtime in list(tenants.runtimes.values())
    ]


async def _enter(visit: Visit, runtime: Runtime, name: str, proof: str, wanted: str) -> Response:
    cookie = await sessions.begin(runtime, name, proof)
    return visit.keep(JSONResponse({"go": own_path(wanted)}), "session", cookie, sessions.LIFETIME_S)


async def sign_in_page(visit: Visit) -> Response:
    wanted = own_path(visit.query("next"))
    oidc = bool(visit.tenants.oidc and visit.tenants.oidc.client_id)
    return HTMLResponse(visit.html("sign_in.html", next=wanted, oidc=oidc))


def _ticket(tx: Transaction, body: str = "") -> str:
    """A challenge that needs no row until it is answered."""
    body = body or f"{tx.now + _CHALLENGE_MS}.{secrets.token_hex(16)}"
    return f"{body}.{tx.keyed('sign-in', body)}"


def _is_good(tx: Transaction, ticket: str) -> bool:
    ours = hmac.compare_digest(_ticket(tx, ticket.rpartition(".")[0]).encode(), ticket.encode())
    return ours and int(ticket.partition(".")[0]) > tx.now


async def with_passkey(visit: Visit) -> Response:
    form, tenants = await visit.form(PasskeyForm), visit.tenants
    store = tenants.runtimes[min(tenants.runtimes)].store
    ticket = form.ticket or await store.read(_ticket)
    statement = canonical({"format": "pointsman.sign-in/1", "url": tenants.url, "ticket": ticket})
    if not form.signature:
        options = passkeys.request_options(tenants.url, statement, [])
        return JSONResponse({"get": options, "with": {"ticket": ticket}})
    if not await store.read(lambda tx: _is_good(tx, ticket)):
        raise Refused("That took too long. Try again.")
    for runtime, governance in await _tenants(tenants):
        for person in governance.people.values():
            named = passkeys.handle(governance.origin, person.name) == form.handle
            if named and passkeys.asserted_here(tenants.url, person, form.signature, statement):
                return await _enter(visit, runtime, person.name, ticket, form.next)
    raise Refused("That passkey is not enrolled here. Choose another, or ask for an invitation.")


async def with_link(visit: Visit) -> Response:
    form = await visit.form(LinkForm)
    for runtime, governance in await _tenants(visit.tenants):
        if held := links.link_holder(visit.tenants.url, governance, form.secret):
            return await _enter(visit, runtime, *held, form.next)
    raise Refused("This link has lapsed, or is not whole. Run `pointsman console` for a new one.")


async def join_page(visit: Visit) -> Response:
    return HTMLResponse(visit.html("join.html"))


async def _invitation(tenants: Tenants, secret: str) -> tuple[Runtime, Invite]:
    line = links.invitation_key(secret).line

    def find(tx: Transaction) -> Invite | None:
        waiting = tx.governance.invitations.values()
        return next((each for each in waiting if each.key == line and each.expires > tx.now), None)

    for runtime in list(tenants.runtimes.values()):
        if found := await runtime.store.read(find):
            return runtime, found
    raise Refused(links.NO_INVITATION)


async def welcome(visit: Visit) -> Response:
    """Opening a link uses nothing up, since mail scanners open links too."""
    form = await visit.form(LinkForm)
    runtime, invited = await _invitation(visit.tenants, form.secret)
    enrolled = runtime.store.governance.people.get(invited.name)
    return JSONResponse({"html": visit.html("welcome.html", person=enrolled or invited, secret=form.secret)})


async def join(visit: Visit) -> Response:
    form, url = await visit.form(LinkForm), visit.tenants.url
    runtime, invited = await _invitation(visit.tenants, form.secret)
    origin, statement = runtime.store.governance.origin, f"pointsman.join/1 {form.secret}".encode()
    if form.credential is None:
        return JSONResponse({"create": passkeys.creation_options(url, origin, invited.name, statement)})
    change = Redeem(name=invited.name, key=passkeys.registered_key(url, form.credential, statement))
    signature = b64(links.invitation_key(form.secret).sign(change.statement(origin)))
    await PersonService(runtime).propose(replace(change, signature=signature), "")
    return await _enter(visit, runtime, invited.name, invited.key, "/")


async def sign_out(visit: Visit) -> Response:
    await sessions.end(visit.session)
    return visit.keep(JSONResponse({"go": "/sign-in"}), "session", "", 0)


def _client(visit: Visit) -> tuple[OidcSpec, str]:
    if (spec := visit.tenants.oidc) is None or not spec.client_id:
        raise NotFound("Single sign-on is not set up here. It needs `oidc.client_id`.")
    return spec, spec.client_id


def _derived(verifier: str, purpose: str = "") -> str:
    """One secret in the browser's cookie gives the challenge, the state and the nonce."""
    return b64url(sha256(f"{purpose}{verifier}".encode(errors="replace")).digest())


async def leave(visit: Visit) -> Response:
    (spec, client_id), verifier = _client(visit), secrets.token_urlsafe(48)
    found = await visit.tenants.issuer.discovery()
    asked = {
        "response_type": "code",
        "client_id": client_id,
        "redirect_uri": visit.tenants.url + CALLBACK,
        "scope": " ".join(["openid", *(s for s in _SCOPES if s in found.get("scopes_supported", ()))]),
        "state": _derived(verifier, "state "),
        "nonce": _derived(verifier, "nonce "),
        "code_challenge": _derived(verifier),
        "code_challenge_method": "S256",
    }
    if "authorization_endpoint" not in found:
        raise Refused(f"{spec.issuer} offers no sign-in for people. Check `oidc.issuer`.")
    endpoint = found["authorization_endpoint"]
    away = RedirectResponse(f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(asked)}", 303)
    return visit.keep(away, "login", f"{verifier}:{quote(own_path(visit.query('next')), safe='')}", _LOGIN_S)


async def come_back(visit: Visit) -> Response:
    spec, client_id = _client(visit)
    verifier, _, wanted = visit.cookie("login").partition(":")
    if not verifier or not hmac.compare_digest(
        visit.query("state").encode(), _derived(verifier, "state ").encode()
    ):
        raise Refused("This sign-in did not begin in this browser, or took too long. Sign in again.")
    if refusal := visit.query("error"):
        raise Refused(f"The issuer refused the sign-in: {shorten(refusal, 80)}.")
    claims = await visit.tenants.issuer.claims(await _id_token(visit, verifier), client_id)
    if claims.get("nonce") != _derived(verifier, "nonce ") or claims.get("azp", client_id) != client_id:
        raise Refused("The issuer's answer is for another sign-in. Sign in again.")
    if (person := await named_by(visit.tenants, spec, claims)).is_agent:
        raise Refused("An agent cannot sign in as a person.")
    cookie = await sessions.begin(person.runtime, person.name, verifier, person.roles)
    back = visit.keep(RedirectResponse(own_path(unquote(wanted)), 303), "login", "", 0)
    return visit.keep(back, "session", cookie, sessions.LIFETIME_S)


async def _id_token(visit: Visit, verifier: str) -> str:
    import httpx2  # which a server with no issuer never loads

    spec, client_id = _client(visit)
    grant = {
        "grant_type": "authorization_code",
        "code": visit.query("code"),
        "redirect_uri": visit.tenants.url + CALLBACK,
        "code_verifier": verifier,
        "client_id": client_id,
    }
    secret = spec.client_secret
    credentials = (quote(client_id, safe=""), quote(secret, safe="")) if secret else None  # RFC 6749, 2.3.1
    try:
        async with httpx2.AsyncClient(timeout=10, auth=credentials) as http:
            answer = await http.post((await visit.tenants.issuer.discovery())["token_endpoint"], data=grant)
        return str(answer.raise_for_status().json()["id_token"])
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError):
        raise Refused(
            "The issuer gave no ID token. Try again, or check `oidc.client_id` and `oidc.client_secret`."
        ) from None
