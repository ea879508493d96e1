"""One request: who makes it, in which language, and whether they may."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from pointsman.core.errors import BadInput, NotFound, PointsmanError, Refused, StoreUnavailable
from pointsman.core.limits import LIMITS
from pointsman.core.reviews import VIEWER
from pointsman.desk import Desk
from pointsman.doors.console import passkeys, rendering, sessions
from pointsman.doors.console.sessions import Session
from pointsman.doors.http.limits import read_body
from pointsman.engine.views import halt_view
from pointsman.hub import Hub
from pointsman.store.transaction import Transaction

T = TypeVar("T")
Needs = Literal["nobody", "reader", "actor"]
_STATUS = ((NotFound, 404), (BadInput, 400), (Refused, 403), (StoreUnavailable, 503), (PointsmanError, 500))


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise BadInput(
            "The address or the form holds something else where a number belongs. Reload the page."
        )
    return int(text)


class Visit:
    def __init__(self, hub: Hub, request: Request) -> None:
        self.hub, self.request = hub, request
        self.found: Session | None = None
        self.seen = 0  # the ledger's size before anything of the page was read
        self.language = rendering.language_for(
            request.cookies.get("pointsman_language") or request.headers.get("accept-language", "")
        )

    @property
    def session(self) -> Session:
        if self.found is None:
            raise Refused("Your session has ended. Reload the page and sign in again.")
        return self.found

    @property
    def desk(self) -> Desk:
        return Desk(self.session.site)

    @property
    def passkeys(self) -> list[str]:
        return passkeys.passkeys_of(self.session.person, self.hub.url)

    @property
    def roles(self) -> list[str]:
        """Those in which the person may act."""
        return [role for role in self.session.person.roles if role != VIEWER]

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.session.site.store.read(work)

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str) -> int | None:
        return whole_number(text) if (text := self.query(name)) else None

    async def form(self, shape: type[T]) -> T:
        # Another site's form cannot send this type, so it cannot sign anybody in either.
        if self.request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise BadInput("The console takes JSON. It needs JavaScript to be on.")
        try:
            return msgspec.json.decode(
                await read_body(self.request.receive, LIMITS.request_bytes), type=shape
            )
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise BadInput(f"The form cannot be read: {error}. Reload the page.") from None

    def _cookie_name(self, purpose: str) -> str:
        """Browsers share cookies between the ports of a host, and a person may run several consoles."""
        address = urlsplit(self.hub.url)
        return f"{'__Host-' * (address.scheme == 'https')}pointsman_{purpose}{address.port or ''}"

    def cookie(self, purpose: str) -> str:
        return self.request.cookies.get(self._cookie_name(purpose), "")

    def keep(self, response: Response, purpose: str, value: str, seconds: int) -> Response:
        secure = self.hub.url.startswith("https:")
        response.set_cookie(self._cookie_name(purpose), value, seconds, secure=secure, httponly=True)
        return response

    def html(self, template: str, **values: Any) -> str:
        theme = self.request.cookies.get("pointsman_theme")
        values = {
            "path": self.request.url.path,
            "theme": theme if theme in ("light", "dark") else "",
        } | values
        if self.found:
            store = self.found.site.store
            values |= {
                "me": self.found.person,
                "my_roles": self.roles,
                "has_passkey": bool(self.passkeys),
                "csrf": self.found.csrf,
                "tenant": store.tenant,
                "seen": self.seen,
                "halts": [halt_view(halt) for halt in store.governance.halts.values()],
            }
        return rendering.render(self.language, template, values)

    def failure(self, error: PointsmanError) -> Response:
        status = next(status for kind, status in _STATUS if isinstance(error, kind))
        message = rendering.translate(self.language, str(error))
        if self.request.method == "POST":
            return JSONResponse({"error": message}, status)
        return HTMLResponse(self.html("error.html", message=message, status=status), status)


Handler = Callable[[Visit], Awaitable[Response]]


def endpoint(hub: Hub, handler: Handler, needs: Needs) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        visit = Visit(hub, request)
        try:
            return await _turned_away(visit, needs) or await handler(visit)
        except PointsmanError as error:
            return visit.failure(error)

    return answer


async def _turned_away(visit: Visit, needs: Needs) -> Response | None:
    request, hub = visit.request, visit.hub
    by_address = request.url.hostname in ("127.0.0.1", "::1") and urlsplit(hub.url).hostname == "localhost"
    if by_address and request.method != "POST":  # passkeys need a name
        return RedirectResponse(hub.url + _here(request), 303)
    if needs == "nobody":
        return None
    found = await sessions.find(hub, visit.cookie("session"))
    if found and visit.query("tenant") in ("", found.site.store.tenant):
        visit.found, visit.seen = found, found.site.store.size
    if request.method == "POST":
        if not hmac.compare_digest(request.headers.get("x-csrf", "").encode(), visit.session.csrf.encode()):
            raise Refused("This page is from an earlier session. Reload it, and try again.")
        if needs == "actor" and not visit.roles:
            raise Refused("You are a viewer, who only reads. Ask an owner for another role.")
    elif visit.found is None:
        return RedirectResponse(f"/sign-in?{urlencode({'next': _here(request)})}", 303)
    return None


def _here(request: Request) -> str:
    return request.url.path + (f"?{request.url.query}" if request.url.query else "")
