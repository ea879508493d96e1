"""What every request passes: Host, Origin, size, rate and sign-in. Refusals are RFC 9457 problems."""

import asyncio
import ipaddress
import time
from collections.abc import Hashable
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pointsman.config.settings import LOOPBACK
from pointsman.rules.errors import BadInput, Mistake, NotFound, PointsmanError, Refused
from pointsman.rules.limits import LIMITS
from pointsman.service.auth import Callers, Principal
from pointsman.service.tenants import Tenants

_BURST_S = 10
METADATA = "/.well-known/oauth-protected-resource"
STATUS = {
    "changed": 409,
    "malformed": 400,
    "unauthenticated": 401,
    **dict.fromkeys(("denied", "budget", "halted", "tool_changed", "policy_not_applied", "forbidden"), 403),
    **dict.fromkeys(("not_found", "unknown_tool"), 404),
    "method_not_allowed": 405,
    **dict.fromkeys(("duplicate", "key_conflict", "version_conflict"), 409),
    "too_large": 413,
    "wrong_host": 421,
    "invalid_arguments": 422,
    "too_many": 429,
    **dict.fromkeys(("issuer_unavailable", "not_ready"), 503),
}
_BY_KIND = ((NotFound, 404), (BadInput, 422), (Refused, 403), (PointsmanError, 503))
_POLICY = "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'none'; form-action 'self'"
_ONLY_HTTPS = {b"strict-transport-security": b"max-age=31536000"}
_PROBES = ("/healthz", "/readyz")  # a load balancer asks by address
_PAGES_PER_S = 200
_WATCHED_AFTER_S = 0.01  # most requests are answered sooner, and need no task of their own
_FAILED_SIGN_INS_PER_S = 20


class RateLimit:
    """Each caller may run ten seconds' worth of requests ahead of the rate."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._sweep_at = per_second, 0.0
        self._paid_until: dict[Hashable, float] = {}

    def spend(self, caller: Hashable) -> None:
        now = time.monotonic()
        if now > self._sweep_at:
            self._paid_until = {each: until for each, until in self._paid_until.items() if until > now}
            self._sweep_at = now + _BURST_S
        ahead = max(self._paid_until.get(caller, now) - now, 0) + 1 / self._rate
        if ahead > _BURST_S:
            raise Refused(
                f"That is over the limit of {self._rate:g} requests a second. Slow down.", "too_many"
            )
        self._paid_until[caller] = now + ahead


def address_of(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


def too_large(most_bytes: int) -> BadInput:
    return BadInput(f"The request is over the limit of {most_bytes / 2**20:.3g} MiB.", "too_large")


async def read_body(receive: Receive, most_bytes: int) -> bytes:
    """Raises BadInput as soon as there is too much."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) > most_bytes:
            raise too_large(most_bytes)
        if not message.get("more_body"):
            return bytes(body)


class Problem(msgspec.Struct):
    """RFC 9457. A refused call adds `action` with its `id` and `state`; a conflict, the first action's."""

    type: str
    title: str
    status: int
    code: str
    detail: str


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def problem(
    code: str, detail: str, status: int = 0, headers: dict[str, str] | None = None, **more: Any
) -> Response:
    status, detail = status or STATUS.get(code, 403), detail.encode(errors="replace").decode()
    told = msgspec.structs.asdict(Problem("about:blank", HTTPStatus(status).phrase, status, code, detail))
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    return Response(
        msgspec.json.encode(told | more), status, retry | (headers or {}), "application/problem+json"
    )


def problem_of(error: PointsmanError, url: str) -> Response:
    code = "invalid_arguments" if isinstance(error, Mistake) or error.code == "bad_input" else error.code
    status = STATUS.get(code) or next(status for kind, status in _BY_KIND if isinstance(error, kind))
    challenge = {"WWW-Authenticate": f'Bearer resource_metadata="{url}{METADATA}/mcp"'}
    return problem(code, str(error), status, challenge if status == 401 else None)


_HEADERS = {
    b"content-security-policy": _POLICY.encode(),
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cache-control": b"no-store",
}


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


async def until_disconnect(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Cancel the request's handler if its client goes first. What it has dispatched goes on."""
    loop, watchers = asyncio.get_running_loop(), list[asyncio.Task[None]]()
    has_body = answered = False

    async def watch() -> None:
        while not has_body and scope["method"] != "GET":
            await asyncio.sleep(_WATCHED_AFTER_S)
        while (await receive())["type"] != "http.disconnect":
            pass
        if not answered:
            patience.reschedule(0)

    async def noting_receive() -> Message:
        nonlocal has_body
        message = await receive()
        has_body = not message.get("more_body")
        return message

    async def noting_send(message: Message) -> None:
        nonlocal answered
        answered = message["type"] == "http.response.body" and not message.get("more_body")
        await send(message)

    timer = loop.call_later(_WATCHED_AFTER_S, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as patience:
            await app(scope, noting_receive, noting_send)
    except TimeoutError:
        if not patience.expired():
            raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


Who = Literal["agent", "person", "anyone"]


class Auth:
    def __init__(self, tenants: Tenants) -> None:
        self._tenants, self._callers = tenants, Callers(tenants)
        self._known = RateLimit(tenants.config.spec.requests_per_second)
        self._unknown = RateLimit(_FAILED_SIGN_INS_PER_S)

    async def admit(self, scope: Scope, who: Who) -> Principal:
        """Raises Refused."""
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        try:
            if scheme.lower() != "bearer" or not (token := token.strip()):
                raise Refused("Send a token, as `Authorization: Bearer TOKEN`.", "unauthenticated")
            caller = await self._callers.authenticate(token, headers.get(b"host", b"").decode("latin-1"))
        except Refused:
            self._unknown.spend(address_of(scope))
            raise
        self._known.spend((caller.runtime, caller.is_agent, caller.name))
        if who != "anyone" and caller.is_agent != (who == "agent"):
            raise Refused(f"Only {'an agent' if who == 'agent' else 'a person'} may do this.", "forbidden")
        if caller.is_agent and not self._tenants.works:
            raise Refused("This is only the console. Agents need `pointsman serve`.", "forbidden")
        if caller.is_agent and (of_user := headers.get(b"pointsman-user-token")) is not None:
            return await self._callers.for_user(caller, of_user.decode("latin-1").strip())
        return caller
