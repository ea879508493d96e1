"""HTTP to a server, with its problems raised as errors."""

import json
from typing import Any
from urllib.parse import quote

import httpx2

from pointsman.config.server import check_url
from pointsman.core.errors import BadInput, Mistake, NotFound, PointsmanError, Refused

LONGEST_WAIT_S = 600
TIMEOUT = httpx2.Timeout(LONGEST_WAIT_S + 30, connect=10)
_KINDS: dict[int, type[PointsmanError]] = {400: BadInput, 404: NotFound, 413: BadInput, 422: BadInput}


def api_url(url: str) -> str:
    try:
        check_url((), url := url.strip())
    except Mistake:
        raise BadInput("A server's URL begins with https:// or http://.") from None
    return url.rstrip("/").removesuffix("/v1") + "/v1"


def path_part(text: str) -> str:
    """Dots too, or `..` would leave the route."""
    return quote(text, safe="").replace(".", "%2E") or "-"


def request_options(body: Any, query: dict[str, Any]) -> dict[str, Any]:
    """NaN is sent as it is, for the server to refuse."""
    params = {name: value for name, value in query.items() if value is not None}
    if "wait" in params:
        params["wait"] = min(max(params["wait"], 0), LONGEST_WAIT_S)
    try:
        return {"params": params, "content": None if body is None else json.dumps(body).encode()}
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"That is not JSON: {error}.", "invalid_arguments") from None


def unreachable(error: Exception) -> PointsmanError:
    advice = "The request may have arrived. Sending the same one again is safe."
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        advice = "Check its URL, and that `pointsman serve` is running."
    return PointsmanError(f"The server did not answer ({type(error).__name__}). {advice}", "unreachable")


def decoded(response: httpx2.Response) -> dict[str, Any]:
    """An answer, or a problem."""
    try:
        told = response.json()
    except ValueError:
        told = None
    if isinstance(told, dict) and (response.is_success or {"code", "detail"} <= told.keys()):
        return told
    raise PointsmanError(
        f"The answer (status {response.status_code}) is not from Pointsman. Check the URL.", "unreachable"
    )


def error_of(response: httpx2.Response) -> PointsmanError:
    problem, status = decoded(response), response.status_code
    kind = _KINDS.get(status, Refused if status < 500 else PointsmanError)
    return kind(problem["detail"], problem["code"])
