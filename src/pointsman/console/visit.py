"""One request: who makes it, in which language, and whether they may."""

import hmac
import secrets
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from pointsman.console import passkeys, rendering
from pointsman.http.perimeter import read_body
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput, NotFound, PointsmanError, Refused, StoreUnavailable
from pointsman.rules.limits import LIMITS
from pointsman.rules.reviews import VIEWER, Person
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime
from pointsman.service.tenants import Tenants
from pointsman.service.views import halt_view
from pointsman.store.transaction import Transaction

LIFETIME_S = 12 * 3600  # longer than any proof lives, so that a used one is remembered for long enough
T = TypeVar("T")
_STATUS = ((NotFound, 404), (BadInput, 400), (Refused, 403), (StoreUnavailable, 503), (PointsmanError, 500))


class SignIn(NamedTuple):
    runtime: Runtime
    person: Person
    cookie: str

    @property
    def csrf(self) -> str:
        return _digest(f"csrf {self.cookie}")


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
        if tx.connection.rows("SELECT 1 FROM sessions WHERE proof = ?", _digest(proof)):
            raise Refused("That works only once, and has been used. Sign in afresh.")
        tx.query("DELETE FROM sessions WHERE tenant = ? AND expires < ?", tx.now)
        tx.query(
            """INSERT INTO sessions (tenant, token, proof, person, enrolment, expires)
            VALUES (?, ?, ?, ?, ?, ?)""",
            *(_digest(cookie), _digest(proof), name, person.since, tx.now + LIFETIME_S * 1000),
        )

    await runtime.store.write(insert)
    return cookie


async def find(tenants: Tenants, cookie: str) -> SignIn | None:
    """A session ends with the enrolment under which it began."""
    tenant, *rest = map(unquote, cookie.split(":"))
    if (runtime := tenants.runtimes.get(tenant)) is None:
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

    person = await runtime.store.read(holder)
    return SignIn(runtime, person, cookie) if person else None


async def end(session: SignIn) -> None:
    def disown(tx: Transaction) -> None:
        # The row stays, so that its proof stays used.
        tx.query("UPDATE sessions SET person = '' WHERE tenant = ? AND token = ?", _digest(session.cookie))

    await session.runtime.store.write(disown)


Needs = Literal["nobody", "reader", "actor"]


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise BadInput(
            "The address or the form holds something else where a number belongs. Reload the page."
        )
    return int(text)


class Visit:
    def __init__(self, tenants: Tenants, request: Request) -> None:
        self.tenants, self.request = tenants, request
        self.found: SignIn | None = None
        self.seen = 0  # the ledger's size before anything of the page was read
        self.language = rendering.language_for(
            request.cookies.get("pointsman_language") or request.headers.get("accept-language", "")
        )

    @property
    def session(self) -> SignIn:
        if self.found is None:
            raise Refused("Your session has ended. Reload the page and sign in again.")
        return self.found

    @property
    def service(self) -> PersonService:
        return PersonService(self.session.runtime, self.session.person)

    @property
    def passkeys(self) -> list[str]:
        return passkeys.passkeys_of(self.session.person, self.tenants.url)

    @property
    def roles(self) -> list[str]:
        """Those in which the person may act."""
        return [role for role in self.session.person.roles if role != VIEWER]

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.session.runtime.store.read(work)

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
        address = urlsplit(self.tenants.url)
        return f"{'__Host-' * (address.scheme == 'https')}pointsman_{purpose}{address.port or ''}"

    def cookie(self, purpose: str) -> str:
        return self.request.cookies.get(self._cookie_name(purpose), "")

    def keep(self, response: Response, purpose: str, value: str, seconds: int) -> Response:
        secure = self.tenants.url.startswith("https:")
        response.set_cookie(self._cookie_name(purpose), value, seconds, secure=secure, httponly=True)
        return response

    def html(self, template: str, **values: Any) -> str:
        theme = self.request.cookies.get("pointsman_theme")
        values = {
            "path": self.request.url.path,
            "theme": theme if theme in ("light", "dark") else "",
        } | values
        if self.found:
            store = self.found.runtime.store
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


def endpoint(tenants: Tenants, handler: Handler, needs: Needs) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        visit = Visit(tenants, request)
        try:
            return await _turned_away(visit, needs) or await handler(visit)
        except PointsmanError as error:
            return visit.failure(error)

    return answer


async def _turned_away(visit: Visit, needs: Needs) -> Response | None:
    request, tenants = visit.request, visit.tenants
    by_address = (
        request.url.hostname in ("127.0.0.1", "::1") and urlsplit(tenants.url).hostname == "localhost"
    )
    if by_address and request.method != "POST":  # passkeys need a name
        return RedirectResponse(tenants.url + _here(request), 303)
    if needs == "nobody":
        return None
    found = await find(tenants, visit.cookie("session"))
    if found and visit.query("tenant") in ("", found.runtime.store.tenant):
        visit.found, visit.seen = found, found.runtime.store.size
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
