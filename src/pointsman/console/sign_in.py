"""Signing in by passkey, one-time link or OpenID Connect; joining by invitation; signing out."""

import hmac
import re
import secrets
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote, urlencode

from msgspec import Struct
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from pointsman.config.settings import OidcSpec
from pointsman.console.visit import Visit
from pointsman.rules.errors import NotFound, Refused
from pointsman.rules.signatures import b64url
from pointsman.rules.text import shorten
from pointsman.service import sessions
from pointsman.service.auth import named_by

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


def _enter(visit: Visit, cookie: str, wanted: str) -> Response:
    return visit.keep(JSONResponse({"go": own_path(wanted)}), "session", cookie, sessions.LIFETIME_S)


async def sign_in_page(visit: Visit) -> Response:
    wanted = own_path(visit.query("next"))
    oidc = bool(visit.tenants.oidc and visit.tenants.oidc.client_id)
    return HTMLResponse(visit.html("sign_in.html", next=wanted, oidc=oidc))


async def with_passkey(visit: Visit) -> Response:
    form, tenants = await visit.form(PasskeyForm), visit.tenants
    if not form.signature:
        ticket, options = await sessions.challenge(tenants, form.ticket)
        return JSONResponse({"get": options, "with": {"ticket": ticket}})
    return _enter(
        visit, await sessions.with_passkey(tenants, form.ticket, form.handle, form.signature), form.next
    )


async def with_link(visit: Visit) -> Response:
    form = await visit.form(LinkForm)
    return _enter(visit, await sessions.with_link(visit.tenants, form.secret), form.next)


async def join_page(visit: Visit) -> Response:
    return HTMLResponse(visit.html("join.html"))


async def welcome(visit: Visit) -> Response:
    form = await visit.form(LinkForm)
    person = await sessions.invitee(visit.tenants, form.secret)
    return JSONResponse({"html": visit.html("welcome.html", person=person, secret=form.secret)})


async def join(visit: Visit) -> Response:
    form = await visit.form(LinkForm)
    if form.credential is None:
        return JSONResponse({"create": await sessions.join_options(visit.tenants, form.secret)})
    return _enter(visit, await sessions.join(visit.tenants, form.secret, form.credential), "/")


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
