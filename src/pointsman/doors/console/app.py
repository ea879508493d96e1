"""The console's routes, and who may use each."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from pointsman.doors.console import acts, entrance, oidc, pages
from pointsman.doors.console.rendering import FOLDER
from pointsman.doors.console.visit import Handler, Needs, endpoint
from pointsman.hub import Hub

ROUTES: dict[Needs, dict[str, Handler]] = {
    "nobody": {
        "GET /sign-in": entrance.sign_in_page,
        "GET /join": entrance.join_page,
        "GET /console/oidc": oidc.leave,
        f"GET {oidc.CALLBACK}": oidc.come_back,
        "POST /console/passkey": entrance.with_passkey,
        "POST /console/link": entrance.with_link,
        "POST /console/welcome": entrance.welcome,
        "POST /console/join": entrance.join,
    },
    "reader": {
        "GET /": pages.live(pages.inbox),
        "GET /reviews/{id}": pages.live(pages.review),
        "GET /tasks": pages.live(pages.tasks),
        "GET /team": pages.live(pages.team),
        "GET /console/frame": pages.live(pages.frame),
        "GET /ledger": pages.ledger,
        "GET /ledger/{index:int}": pages.entry,
        "GET /overview": pages.charts,
        "GET /console/proofs/{id}": pages.proof,
        "POST /console/sign-out": entrance.sign_out,
    },
    "actor": {
        "POST /console/vote": acts.vote,
        "POST /console/halt": acts.halt,
        "POST /console/resume": acts.resume,
        "POST /console/accept-tools": acts.accept_tools,
        "POST /console/invite": acts.invite,
        "POST /reviews/{id}/preview": acts.preview,
        "POST /reviews/{id}/resolve": acts.resolve,
        "POST /reviews/{id}/look": acts.look,
        "POST /reviews/{id}/undo": acts.undo,
        "POST /reviews/{id}/reveal": acts.reveal,
        "POST /reviews/{id}/take-over": acts.take_over,
    },
}
# Named here, because what Windows believes of a file's type is up to its registry.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def routes(hub: Hub) -> list[BaseRoute]:
    made: list[BaseRoute] = [
        _asset(path.name, path.read_bytes(), _TYPES[path.suffix])
        for path in (FOLDER / "static").iterdir()
        if path.suffix in _TYPES
    ]
    for needs, handlers in ROUTES.items():
        for route, handler in handlers.items():
            method, path = route.split()
            made.append(Route(path, endpoint(hub, handler, needs), methods=[method]))
    return made


def _asset(name: str, content: bytes, media_type: str) -> Route:
    async def send(_request: Request) -> Response:
        # Pages name it with its digest, so it can be kept for good.
        return Response(content, headers={"cache-control": "max-age=31536000"}, media_type=media_type)

    return Route(f"/console/static/{name}", send)
