"""The whole server as one ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pointsman.core.errors import PointsmanError
from pointsman.doors.console import app as console
from pointsman.doors.http import for_agents, for_auditors, for_people
from pointsman.doors.http.disconnects import until_disconnect
from pointsman.doors.http.doorman import Doorman
from pointsman.doors.http.metrics import Metrics
from pointsman.doors.http.openapi import openapi
from pointsman.doors.http.perimeter import Perimeter
from pointsman.doors.http.problems import METADATA, json_response, problem, problem_of
from pointsman.doors.http.routing import Api
from pointsman.hub import Hub
from pointsman.store.store import DEFAULT_TENANT

OPERATIONS = [*for_agents.routes, *for_people.routes, *for_auditors.routes]


def application(hub: Hub) -> ASGIApp:
    doorman = Doorman(hub)
    api, pages = Api(doorman, OPERATIONS), _pages(hub)
    mcp: ASGIApp | None = None

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal mcp
        if scope["path"].startswith("/v1/"):
            is_agents = scope["path"].startswith("/v1/actions") and not scope["path"].endswith("/undo")
            await (until_disconnect(api, scope, receive, send) if is_agents else api(scope, receive, send))
        elif scope["path"] == "/mcp" and hub.works:
            if mcp is None:  # the SDK takes a quarter of a server's memory, and most of a second to load
                loaded = await asyncio.to_thread(import_module, "pointsman.doors.http.mcp")
                mcp = mcp or loaded.McpEndpoint(doorman)
            await mcp(scope, receive, send)
        else:
            await pages(scope, receive, send)

    return Perimeter(dispatch, hub.url)


def _pages(hub: Hub) -> ASGIApp:
    async def refuse(_request: Request, error: Any) -> Response:
        if isinstance(error, PointsmanError):
            return problem_of(error, hub.url)
        code = "not_found" if error.status_code == 404 else "method_not_allowed"
        return problem(code, error.detail, headers=error.headers)

    routes = [*_open_routes(hub), *console.routes(hub)]
    app = Starlette(routes=routes, exception_handlers={PointsmanError: refuse, HTTPException: refuse})
    app.router.redirect_slashes = False
    return app


def _open_routes(hub: Hub) -> list[Route]:
    def told(value: Callable[[], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def page(_request: Request) -> Response:
            return json_response(value())

        return page

    def metadata(resource: str) -> dict[str, Any]:
        about = {"resource": resource, "resource_name": "Pointsman", "bearer_methods_supported": ["header"]}
        return about | ({"authorization_servers": [hub.oidc.issuer]} if hub.oidc else {})

    async def ready(_request: Request) -> Response:
        with suppress(PointsmanError):
            await hub.sites[DEFAULT_TENANT].store.read(lambda _: None)
            if not any(site.ctx.draining or site.store.fault for site in hub.sites.values()):
                return json_response({"status": "ready"})
        return problem("not_ready", "It is stopping, or its store cannot be used.")

    return [
        Route("/healthz", told(lambda: {"status": "ok"})),
        Route("/readyz", ready),
        Route("/metrics", Metrics(hub).page),
        Route("/openapi.json", told(lambda: openapi(OPERATIONS))),
        Route(
            "/.well-known/jwks.json", told(lambda: hub.sites[DEFAULT_TENANT].keys.passport_signer().jwks())
        ),
        Route(METADATA, told(lambda: metadata(hub.url))),
        Route(f"{METADATA}/mcp", told(lambda: metadata(f"{hub.url}/mcp"))),
    ]
