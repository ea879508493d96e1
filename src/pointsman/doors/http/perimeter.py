"""What every request passes first: Host, Origin, size and rate. Every answer gets the security headers."""

import ipaddress
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pointsman.config.server import LOOPBACK
from pointsman.core.errors import PointsmanError, Refused
from pointsman.core.limits import LIMITS
from pointsman.doors.http.limits import RateLimit, address_of, too_large
from pointsman.doors.http.problems import problem_of

_POLICY = "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'none'; form-action 'self'"
_HEADERS = {
    b"content-security-policy": _POLICY.encode(),
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cache-control": b"no-store",
}
_ONLY_HTTPS = {b"strict-transport-security": b"max-age=31536000"}
_PROBES = ("/healthz", "/readyz")  # a load balancer asks by address
_PAGES_PER_S = 200


class Perimeter:
    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app, self._url, self._pages = app, url, RateLimit(_PAGES_PER_S)
        self._names = {*LOOPBACK, urlsplit(url).hostname}
        self._headers = _HEADERS | (_ONLY_HTTPS if url.startswith("https:") else {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                given, defaults = message.get("headers", ()), self._headers.copy()
                for name, _ in given:
                    defaults.pop(name, None)
                message["headers"] = [*given, *defaults.items()]
            await send(message)

        try:
            if scope["path"] not in _PROBES:
                self._check(scope)
            await self._app(scope, receive, hardened)
        except PointsmanError as error:
            await problem_of(error, self._url)(scope, receive, hardened)
        except ClientDisconnect:
            pass  # nobody is left to answer

    def _check(self, scope: Scope) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        host, origin = headers.get(b"host", b"").decode("latin-1"), headers.get(b"origin")
        name = _host_name(host)
        # Prometheus asks by address, and only a name can be rebound.
        if name not in self._names and not (path == "/metrics" and _is_address(name)):
            raise Refused("This server does not go by that name. Set `public_url` to it.", "wrong_host")
        if origin and origin.decode("latin-1") not in (self._url, name in LOOPBACK and f"http://{host}"):
            raise Refused("A page of another origin may not call this server.", "forbidden")
        if int(headers.get(b"content-length", 0)) > LIMITS.request_bytes:
            raise too_large(LIMITS.request_bytes)
        if not path.startswith(("/v1/", "/mcp")):  # those are limited by who calls
            self._pages.spend(address_of(scope))


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False
