"""Answers as JSON, and refusals as RFC 9457 problems."""

from http import HTTPStatus
from typing import Any

import msgspec
from starlette.responses import Response

from pointsman.core.errors import BadInput, Mistake, NotFound, PointsmanError, Refused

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
