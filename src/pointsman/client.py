"""The gateway's calls, made synchronously against a server."""

import copy
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2

from pointsman.config.settings import check_url
from pointsman.rules.errors import BadInput, Mistake, NotFound, PointsmanError, Refused
from pointsman.service.results import Action, Conflict, Task

LONGEST_WAIT_S = 600
TIMEOUT = httpx2.Timeout(LONGEST_WAIT_S + 30, connect=10)
_KINDS: dict[int, type[PointsmanError]] = {400: BadInput, 404: NotFound, 413: BadInput, 422: BadInput}


def api_url(url: str) -> str:
    try:
        check_url((), url := url.strip())
    except Mistake:
        raise BadInput(
            "A server's URL begins with https:// or http://, as in http://localhost:8700."
        ) from None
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


Told = TypeVar("Told", Action, Task)
FilePath = str | os.PathLike[str]


class Client:
    """The token names the agent. A hold or a denial is a state, as with `Gateway`. Threads may share one."""

    def __init__(self, url: str, token: str) -> None:
        if not (token := token.strip()).isascii() or not token.isprintable() or not token:
            raise BadInput("That is not a token. `pointsman agents add` prints one.")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._http = httpx2.Client(base_url=api_url(url), headers=headers, timeout=TIMEOUT)
        self._for_user: dict[bytes, bytes] = {}

    def for_user(self, token: str) -> Self:
        """The same agent and connections, acting for the end user whose OIDC token this is."""
        if not (token := token.strip()).isascii() or not token.isprintable() or not token:
            raise BadInput("That is not an end user's token. Give the JWT that the issuer gave them.")
        acting = copy.copy(self)
        acting._for_user = {b"Pointsman-User-Token": token.encode()}
        return acting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        task: str | None = None,
        wait: float | None = None,
    ) -> Action:
        """A held call returns at once; one under way is awaited for `wait` seconds. Raises Conflict."""
        return _asked(self._send("POST", "/actions", _request(tool, args, context, task), key, wait=wait))

    def wait(self, id: str, *, wait: float | None = None) -> Action:
        """Wait for an action, through its review too. `wait=0` only looks."""
        wait = LONGEST_WAIT_S if wait is None else wait
        return _action(self._send("GET", f"/actions/{path_part(id)}", wait=wait))

    def withdraw(self, id: str) -> Action:
        """Take back an action that has not run."""
        return _action(self._send("POST", f"/actions/{path_part(id)}/withdraw"))

    def repeat(self, id: str, *, wait: float | None = None) -> Action:
        """Do a second time, on purpose, what an action did."""
        return _action(self._send("POST", f"/actions/{path_part(id)}/repeat", wait=wait))

    def passport(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        task: str | None = None,
        folder: str | None = None,
    ) -> Action:
        """Ask to run something elsewhere, such as in `folder`. Only one answer has the `passport`."""
        request = _request(tool, args, context, task) | ({"folder": folder} if folder else {})
        return _asked(self._send("POST", "/passports", request, key))

    def report(
        self, id: str, *, succeeded: bool, result: Any = None, error: str = "", no_effect: bool = False
    ) -> Action:
        """Say how something that ran elsewhere ended. Set `no_effect` if a failure surely did nothing."""
        report = {"succeeded": succeeded, "result": result, "error": error, "no_effect": no_effect}
        return _as(Action, _told(self._send("POST", f"/actions/{path_part(id)}/report", report)))

    def plan(
        self,
        plan: Mapping[str, Any] | FilePath,
        *,
        key: str | None = None,
        task: str | None = None,
        wait: float | None = None,
    ) -> Task:
        """Submit a plan, or the file that holds one, and follow it as far as it can go."""
        document = dict(plan) if isinstance(plan, Mapping) else _plan_file(Path(plan))
        return _as(
            Task, _told(self._send("POST", "/plans", {"plan": document, "task": task}, key, wait=wait))
        )

    def task(self, id: str, *, wait: float | None = None) -> Task:
        """Wait for a task, through its reviews too. `wait=0` only looks."""
        wait = LONGEST_WAIT_S if wait is None else wait
        return _as(Task, _told(self._send("GET", f"/tasks/{path_part(id)}", wait=wait)))

    def receipt(self, id: str) -> bytes:
        """A settled action's request and outcome under a signed checkpoint, for `pointsman verify`."""
        if not (response := self._send("GET", f"/actions/{path_part(id)}/receipt")).is_success:
            raise error_of(response)
        return response.content

    def case(self, task: str) -> "RemoteCase":
        """A task's evidence, hypotheses, registers and shared state, as this agent adds to them."""
        return RemoteCase(lambda body: _told(self._send("POST", f"/tasks/{path_part(task)}/case", body)))

    def recall(self, query: str, *, limit: int = 10) -> list[dict[str, Any]]:
        """Search the postmortems and lessons of earlier tasks."""
        return list(_told(self._send("GET", "/memory", query=query, limit=limit))["items"])

    def alive(self) -> None:
        """Show that this agent could take over a stalled plan."""
        _told(self._send("POST", "/presence"))

    def _send(
        self, method: str, path: str, body: Any = None, key: str | None = None, **query: Any
    ) -> httpx2.Response:
        if key is not None and (not key.isprintable() or key != key.strip() or not key):
            raise BadInput("A key must be printable text, with no space at its ends.", "invalid_arguments")
        headers = self._for_user | ({} if key is None else {b"Idempotency-Key": key.encode()})
        try:
            return self._http.request(method, path, headers=headers, **request_options(body, query))
        except httpx2.HTTPError as error:
            raise unreachable(error) from None


class RemoteCase:
    """Made by `Client.case`, with the methods of `Gateway.case`. Its paths are the server's."""

    def __init__(self, send: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._send = send

    def attach(self, path: FilePath, name: str | None = None) -> str:
        return self._add("attach", path=Path(path).as_posix(), name=name)

    def read(self, tool: str, args: Mapping[str, Any] | None = None, name: str | None = None) -> str:
        return self._add("read", tool=tool, args=dict(args or {}), name=name)

    def hypothesis(self, text: str, cites: Sequence[str]) -> str:
        return self._add("hypothesis", text=text, cites=cites)

    def risk(self, title: str, score: int, mitigation: str, responsible: str) -> str:
        return self._add("risk", title=title, score=score, mitigation=mitigation, responsible=responsible)

    def right(self, asset: str, licence: str, origin: str, owner: str) -> str:
        return self._add("right", asset=asset, licence=licence, origin=origin, owner=owner)

    def lesson(self, text: str) -> str:
        return self._add("lesson", text=text)

    def submit(self, files: Sequence[FilePath]) -> dict[str, Any]:
        paths = [files] if isinstance(files, str | os.PathLike) else files
        return self._send({"do": "submit", "files": [Path(path).as_posix() for path in paths]})

    def contents(self) -> dict[str, Any]:
        return self._send({"do": "contents"})

    def set_state(self, value: Any, if_version: int) -> dict[str, Any]:
        return self._send({"do": "set_state", "value": value, "if_version": if_version})

    def _add(self, method: str, **arguments: Any) -> str:
        return str(self._send({"do": method} | arguments)["marker"])


def _as(kind: type[Told], told: Mapping[str, Any]) -> Told:
    """A newer server may say more."""
    return kind(**{field.name: told[field.name] for field in fields(kind) if field.name in told})


def _told(response: httpx2.Response) -> dict[str, Any]:
    if not response.is_success:
        raise error_of(response)
    return decoded(response)


def _action(response: httpx2.Response) -> Action:
    told = decoded(response)
    if response.is_success:
        return _as(Action, told)
    if told["code"] in ("duplicate", "key_conflict"):
        raise Conflict(told["detail"], told["code"], _as(Action, told["action"]))
    if "action" in told:
        return _as(Action, told["action"])
    raise error_of(response)


def _asked(response: httpx2.Response) -> Action:
    """Arguments that were refused before they could be recorded are a denial too."""
    try:
        return _action(response)
    except BadInput as error:
        if error.code not in ("too_large", "invalid_arguments"):
            raise
        return Action(id=None, state="denied", code=error.code, reason=str(error))


def _request(
    tool: str, args: Mapping[str, Any] | None, context: Mapping[str, Any] | None, task: str | None
) -> Any:
    return {"tool": tool, "args": dict(args or {}), "context": context and dict(context), "task": task}


def _plan_file(path: Path) -> Any:
    from pointsman.config.files import YamlFile
    from pointsman.rules.plans import Plan, check_plan
    from pointsman.rules.validation import convert

    with (file := YamlFile(path)).located():
        check_plan(convert(file.document, Plan))
    return file.document
