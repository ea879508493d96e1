"""Any REST API, with its tools declared in the file."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx2
import jsonschema_rs
import msgspec

from pointsman.config.upstreams import PLACEHOLDER, HttpSpec, HttpToolSpec
from pointsman.rules.canonical import canonical, digest
from pointsman.rules.errors import BadInput
from pointsman.rules.text import shorten
from pointsman.upstreams.api import Operation, action_key, all_pages, incomplete, next_link
from pointsman.upstreams.wire import (
    Failure,
    Response,
    Wire,
    base_url,
    foreign,
    header_value,
    is_done,
    unfinished,
    unsent,
)

_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie|signature", re.IGNORECASE)
_ENCODINGS = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


def headers_and_wire(name: str, url: httpx2.URL, given: dict[str, Any]) -> tuple[httpx2.Headers, Wire]:
    """What goes with every request, and a wire that masks the credentials among it."""
    own = {key: header_value(f"the header {key}", text_of(key, value)) for key, value in given.items()}
    headers = httpx2.Headers({"Accept": "application/json", "User-Agent": "pointsman"})
    headers.update(own)
    named = [*own.items(), *url.params.multi_items(), ("password", url.password)]
    return headers, Wire(name, [value.rpartition(" ")[2] for key, value in named if _CREDENTIAL.search(key)])


def answered(response: Response, sent: httpx2.Headers, done_on: Collection[int] = ()) -> Response:
    """Raises Failure unless it is the API's own word that all is done."""
    if response.is_web_page and "html" not in sent["accept"].lower():
        raise foreign(response, "a web page in place of the API's answer")
    if not is_done(response.status) and response.status not in done_on:
        raise unfinished(response.value)
    return response


class HttpApi:
    def __init__(self, name: str, spec: HttpSpec) -> None:
        self._spec, self._url = spec, base_url(spec.url)
        self._headers, self.wire = headers_and_wire(name, self._url, spec.headers)

    def operations(self) -> Iterator[Operation]:
        for name, tool in self._spec.tools.items():
            request = msgspec.to_builtins(msgspec.structs.replace(tool, description="", schema={}))
            definition = {
                "name": name,
                "description": tool.description,
                "inputSchema": _schema(name, tool),
                "_meta": {"pointsman/request": f"{tool.method} {digest(request)}"},  # so that it is pinned
            }
            yield Operation(definition, partial(self._call, tool), partial(self._call, tool, whole=True))

    async def _call(self, tool: HttpToolSpec, args: dict[str, Any], whole: bool = False) -> Any:
        headers, rest = self._headers.copy(), dict(args)
        if tool.key_arg:
            key = action_key(args, tool.key_arg)
            if tool.idempotency_header:
                headers[tool.idempotency_header] = key
            if not tool.key_field:
                del rest[tool.key_arg]
        for name in PLACEHOLDER.findall(tool.path):
            rest.pop(name, None)
        body = None
        if tool.method not in ("GET", "DELETE"):
            body = canonical(rest) if tool.body == "json" else _pairs(rest).encode()
            headers.setdefault("Content-Type", _ENCODINGS[tool.body])
            rest = {}
        url = url_of(self._url, tool, args, rest)
        send = partial(self._send, tool, headers, body, whole)
        try:
            first = await send(url)
        except Failure as failure:
            if failure.status == 404 and tool.missing_ok:
                return None
            raise
        if not whole or next_link(first.headers) is None:
            return first.value
        if tool.method != "GET":
            raise incomplete("only the pages of a GET can be followed")
        return await all_pages(self._url, httpx2.URL(url), first, send)

    async def _send(
        self,
        tool: HttpToolSpec,
        headers: httpx2.Headers,
        body: bytes | None,
        whole: bool,
        url: str | httpx2.URL,
    ) -> Response:
        response = answered(await self.wire.send(tool.method, url, headers, body), headers, tool.done_on)
        broken = (
            "json" in response.headers.get("content-type", "").lower() and response.value == response.text
        )
        if whole and (broken or not response.kept):
            raise incomplete("it is too large, or is not the JSON that it claims to be")
        return response


def url_of(base: httpx2.URL, tool: HttpToolSpec, args: dict[str, Any], in_query: dict[str, Any]) -> str:
    def fill(match: re.Match[str]) -> str:
        return quote(text_of(match[1], args.get(match[1])), safe="")

    path, _, query = tool.path.partition("?")
    for name in PLACEHOLDER.findall(path):
        # Many servers decode %2F, and resolve dots, before they route.
        value = text_of(name, args.get(name))
        if "/" in value or "\\" in value:
            raise unsent(f"`{name}` goes into the path, so it cannot hold a slash.")
        if value.partition(";")[0].strip() in ("", ".", ".."):
            raise unsent(f"`{name}` goes into the path, so it cannot be empty, `.` or `..`.")
    fixed = [base.query.decode(), PLACEHOLDER.sub(fill, query)]
    for name, _ in parse_qsl("&".join(fixed), keep_blank_values=True):
        if name in in_query:
            raise unsent(f"`{name}` is set by the configuration, so it cannot be an argument.")
    query = "&".join(filter(None, (*fixed, _pairs(in_query))))
    root = str(base.copy_with(query=None, fragment=None)).rstrip("/")
    return root + PLACEHOLDER.sub(fill, path) + (f"?{query}" if query else "")


def text_of(name: str, value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise unsent(f"`{name}` must be text, a number, true or false, to go into a URL or a form.")
    return value if isinstance(value, str) else canonical(value).decode()


def _pairs(args: dict[str, Any]) -> str:
    """A list repeats its name, and null is left out."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in args.items()}
    pairs = [(name, text_of(name, v)) for name, values in listed.items() for v in values if v is not None]
    return urlencode(pairs, quote_via=quote)


def _schema(name: str, tool: HttpToolSpec) -> dict[str, Any]:
    """Arguments that the file does not name are refused, unless its schema says otherwise."""
    in_path = [each for each in PLACEHOLDER.findall(tool.path) if each != tool.key_arg]
    required = tool.schema.get("required", [])
    schema = {"type": "object", "additionalProperties": False} | tool.schema
    schema["properties"] = {each: {"type": "string"} for each in in_path} | tool.schema.get("properties", {})
    schema["required"] = required + [each for each in dict.fromkeys(in_path) if each not in required]
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = shorten(str(error).splitlines()[0], 200)
        raise BadInput(f"the `schema` of {name} is not valid JSON Schema: {cause}. Correct it.") from None
    return schema
