"""The REST API's routes are declared once, and give both the handlers and the OpenAPI file.

A path is `/v1/NOUN`, `/v1/NOUN/{id}`, or either with a last word: a verb to POST, or a part to GET.
A JSON answer is an object, so that it can gain fields; a list is its `items`.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pointsman.core.canonical import canonical, parse_json
from pointsman.core.errors import BadInput, NotFound
from pointsman.core.limits import LIMITS
from pointsman.doors.callers import Principal
from pointsman.doors.http.doorman import Doorman, Who
from pointsman.doors.http.limits import read_body
from pointsman.doors.http.problems import json_response, problem

_ENVELOPE_LEVELS = 4
Label = Annotated[str, Meta(min_length=1, max_length=LIMITS.name_characters)]
Seconds = Annotated[float, Meta(ge=0, le=1e6, description="Seconds, up to the server's own `wait`.")]


class Body(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Wait(Struct):
    wait: Seconds | None = None


class Items(Struct):
    items: list[dict[str, Any]]


class Call(NamedTuple):
    who: Principal
    id: str  # in the path
    body: Any
    query: Any
    headers: dict[bytes, bytes]


Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    who: Who
    handler: Handler
    body: Any = None
    query: Any = None
    returns: Any = dict[str, Any]  # or a media type
    keyed: bool = False  # takes an Idempotency-Key


class Routes(list[Operation]):
    def add(self, method: str, path: str, who: Who, **shape: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Operation(method, f"/v1{path}", who, handler, **shape))
            return handler

        return register


class Api:
    """Plain ASGI, because every action passes here."""

    def __init__(self, doorman: Doorman, operations: Iterable[Operation]) -> None:
        self._doorman = doorman
        self._paths: dict[str, dict[str, Operation]] = {}
        for operation in operations:
            self._paths.setdefault(operation.path, {})[operation.method] = operation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(scope, receive))(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive) -> Response:
        methods, subject = self._find(scope["path"])
        if (operation := methods.get(scope["method"])) is None:
            allowed = ", ".join(methods)
            return problem("method_not_allowed", f"This route takes {allowed}.", headers={"Allow": allowed})
        who, body, query = await self._doorman.admit(scope, operation.who), None, None
        if operation.query:
            given = dict(parse_qsl(scope["query_string"].decode("latin-1"))) if scope["query_string"] else {}
            query = _typed(given, operation.query, "query", strict=False)
        if operation.body:
            body = _typed(_document(await read_body(receive, LIMITS.request_bytes)), operation.body, "body")
        told = await operation.handler(Call(who, subject, body, query, dict(scope["headers"])))
        return told if isinstance(told, Response) else json_response(told)

    def _find(self, path: str) -> tuple[dict[str, Operation], str]:
        if path in self._paths:
            return self._paths[path], ""
        parts = path.split("/")
        if len(parts) > 3 and (methods := self._paths.get("/".join([*parts[:3], "{id}", *parts[4:]]))):
            return methods, parts[3]
        raise NotFound("There is no such route. /openapi.json lists them.")


def _typed(value: Any, shape: Any, what: str, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise BadInput(f"In the {what}: {error}.", "invalid_arguments") from None


def _document(body: bytes) -> Any:
    try:
        canonical(document := parse_json(body), LIMITS.argument_levels + _ENVELOPE_LEVELS)
    except BadInput as error:
        if error.code == "too_large":
            words = f"The body nests past {LIMITS.argument_levels} levels, or holds a vast number."
            raise BadInput(words, "too_large") from None
        code = "malformed" if str(error).startswith("not valid JSON") else "invalid_arguments"
        raise BadInput(f"In the body: {error}.", code) from None
    return document
