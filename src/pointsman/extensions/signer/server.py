"""The reference signer. Whoever has a client certificate may have anything signed, so give out few."""

from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pointsman.http.perimeter import read_body
from pointsman.ledger.note import Signer
from pointsman.rules.errors import BadInput

_LONGEST_MESSAGE = 2**20


def application(keys: Mapping[str, Signer]) -> Starlette:
    async def answer(request: Request) -> Response:
        if (key := keys.get(request.path_params["name"])) is None:
            return Response(status_code=404)
        try:
            message = await read_body(request.receive, _LONGEST_MESSAGE)
        except BadInput:
            return Response(status_code=413)
        told = key.sign(message) if request.method == "POST" else key.public
        return Response(told, media_type="application/octet-stream")

    return Starlette(routes=[Route("/keys/{name}", answer, methods=["GET", "POST"])])
