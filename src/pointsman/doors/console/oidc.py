"""Signing in at the team's OpenID Connect issuer: the authorization code flow, with PKCE."""

import hmac
import secrets
from hashlib import sha256
from urllib.parse import quote, unquote, urlencode

from starlette.responses import RedirectResponse, Response

from pointsman.config.server import OidcSpec
from pointsman.core.errors import NotFound, Refused
from pointsman.core.signatures import b64url
from pointsman.core.text import shorten
from pointsman.doors.callers import named_by
from pointsman.doors.console import sessions
from pointsman.doors.console.entrance import own_path
from pointsman.doors.console.visit import Visit

CALLBACK = "/console/oidc/callback"
_LOGIN_S = 600
_SCOPES = ("profile", "email", "groups", "roles")  # asked for where the issuer has them


def _client(visit: Visit) -> tuple[OidcSpec, str]:
    if (spec := visit.hub.oidc) is None or not spec.client_id:
        raise NotFound("Single sign-on is not set up here. It needs `oidc.client_id`.")
    return spec, spec.client_id


def _derived(verifier: str, purpose: str = "") -> str:
    """One secret in the browser's cookie gives the challenge, the state and the nonce."""
    return b64url(sha256(f"{purpose}{verifier}".encode(errors="replace")).digest())


async def leave(visit: Visit) -> Response:
    (spec, client_id), verifier = _client(visit), secrets.token_urlsafe(48)
    found = await visit.hub.issuer.discovery()
    asked = {
        "response_type": "code",
        "client_id": client_id,
        "redirect_uri": visit.hub.url + CALLBACK,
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
    claims = await visit.hub.issuer.claims(await _id_token(visit, verifier), client_id)
    if claims.get("nonce") != _derived(verifier, "nonce ") or claims.get("azp", client_id) != client_id:
        raise Refused("The issuer's answer is for another sign-in. Sign in again.")
    if (person := await named_by(visit.hub, spec, claims)).is_agent:
        raise Refused("An agent cannot sign in as a person.")
    cookie = await sessions.begin(person.site, person.name, verifier, person.roles)
    back = visit.keep(RedirectResponse(own_path(unquote(wanted)), 303), "login", "", 0)
    return visit.keep(back, "session", cookie, sessions.LIFETIME_S)


async def _id_token(visit: Visit, verifier: str) -> str:
    import httpx2  # which a server with no issuer never loads

    spec, client_id = _client(visit)
    grant = {
        "grant_type": "authorization_code",
        "code": visit.query("code"),
        "redirect_uri": visit.hub.url + CALLBACK,
        "code_verifier": verifier,
        "client_id": client_id,
    }
    secret = spec.client_secret
    credentials = (quote(client_id, safe=""), quote(secret, safe="")) if secret else None  # RFC 6749, 2.3.1
    try:
        async with httpx2.AsyncClient(timeout=10, auth=credentials) as http:
            answer = await http.post((await visit.hub.issuer.discovery())["token_endpoint"], data=grant)
        return str(answer.raise_for_status().json()["id_token"])
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError):
        raise Refused(
            "The issuer gave no ID token. Try again, or check `oidc.client_id` and `oidc.client_secret`."
        ) from None
