"""From a tool's arguments to one request, and from a read to all of its pages."""

import re
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import httpx2

from pointsman.config.openapi.model import ApiRoutes, Json, RequestShape
from pointsman.config.openapi.operations import FORM, MULTIPART, PARAMETER
from pointsman.config.upstreams import OpenApiSpec
from pointsman.rules.canonical import canonical
from pointsman.upstreams.api import MOST_PAGES, all_pages, incomplete, joined, next_link
from pointsman.upstreams.openapi.routes import path_of
from pointsman.upstreams.rest import answered, headers_and_wire, text_of
from pointsman.upstreams.wire import Failure, Response, base_url, unsent

_PAGE = re.compile(r"page(_?(number|num|no|index))?", re.IGNORECASE)
_OFFSET = re.compile(r"offset|skip|start(_?(at|index))?", re.IGNORECASE)
_CURSOR = re.compile(r"(next_?|page_?|start_?|continuation_?)?(cursor|token|after)|marker", re.IGNORECASE)
_NEXT = re.compile(r"next(_?page)?(_?(cursor|token|url|link))?", re.IGNORECASE)


class Sender:
    def __init__(self, name: str, spec: OpenApiSpec, routes: ApiRoutes) -> None:
        self._url, self._routes = base_url(spec.url), routes
        self._headers, self.wire = headers_and_wire(name, self._url, spec.headers)
        self._own_accept = "accept" in map(str.lower, spec.headers)
        path = self._url.path.rstrip("/")
        rest = routes.base_path[len(path) :] if f"{routes.base_path}/".startswith(f"{path}/") else ""
        self._root = str(self._url.copy_with(query=None, fragment=None)).rstrip("/") + rest

    async def send(self, request: RequestShape, args: Json, key: str = "") -> Response:
        """Once. Raises Failure."""
        return await self._send(request, args, key, self._url_of(request, args))

    async def _send(self, request: RequestShape, args: Json, key: str, url: str | httpx2.URL) -> Response:
        headers = self._headers.copy()
        if request.accept and not self._own_accept:
            headers["Accept"] = request.accept
        for name, value in _placed(request, args, "header").items():
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", text := text_of(name, value)):
                raise unsent(f"`{name}` goes into a header, so it must be one line of ASCII.")
            headers[name] = text
        if request.key_header:
            headers[request.key_header] = key or str(uuid.uuid4())
        body = None
        if request.media_type:
            headers["Content-Type"], body = _body(request, args)
        return answered(await self.wire.send(request.method, url, headers, body), headers)

    def _url_of(self, request: RequestShape, args: Json) -> str:
        given = _placed(request, args, "path")
        values = {name: text_of(name, given.get(name)) for name in PARAMETER.findall(request.path)}
        path, _, fixed = path_of(request, values, self._routes).partition("?")
        asked = _placed(request, args, "query")
        for name in asked.keys() & self._url.params.keys():
            raise unsent(f"`{name}` is set by the configuration, so it cannot be an argument.")
        query = "&".join(filter(None, (self._url.query.decode(), fixed, _encoded(asked))))
        return self._root + path + (f"?{query}" if query else "")

    async def read_whole(self, request: RequestShape, args: Json) -> Any:
        """With every page. Raises Failure, because a part proves no absence."""
        url = httpx2.URL(self._url_of(request, args))
        get = partial(self._page, request, args)
        first = await get(url)
        if next_link(first.headers) is not None or _is_url(_next_in(first.value)):
            return await all_pages(self._url, url, first, get, _link)
        pages, asked = [first.value], args
        while following := _following(request, asked, pages):
            if len(pages) >= MOST_PAGES:
                raise incomplete("it has too many pages")
            asked = args | following
            try:
                page = (await get(self._url_of(request, asked))).value
            except Failure as failure:
                if failure.status == 404 and _next_in(pages[-1]) is None:  # as some say past the last page
                    break
                raise
            if page != pages[-1]:
                pages.append(page)
            elif _next_in(page) is not None:
                raise incomplete("its pages run in a circle")
            elif len(pages) > 1 or asked.get(next(iter(following))) != 1:  # pages may count from 0 or 1
                break
        return joined([page for page in pages if page is not None] or [None])

    async def _page(self, request: RequestShape, args: Json, url: str | httpx2.URL) -> Response:
        response = await self._send(request, args, "", url)
        if not response.kept:
            raise incomplete("it is too large")
        return response


def items_in(value: Any) -> list[Any]:
    """Of a page, which is a list or wraps one."""
    lists = value.values() if isinstance(value, dict) else [value]
    return [item for each in lists if isinstance(each, list) for item in each]


def _next_in(page: Any) -> Any:
    """The link or cursor that a page holds, at its top or one level down."""
    parts = [page, *page.values()] if isinstance(page, dict) else []
    fields = (pair for part in parts if isinstance(part, dict) for pair in part.items())
    return next((v for name, v in fields if _NEXT.fullmatch(name) and v and type(v) in (str, int)), None)


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://", "/", "?")) and "?" in value


def _link(page: Response) -> str | None:
    return next_link(page.headers) or (link if _is_url(link := _next_in(page.value)) else None)


def _following(request: RequestShape, asked: Json, pages: list[Any]) -> Json:
    """The argument that asks for the next page, unless that was the last."""
    page, offset, cursor = (
        next(filter(kind.fullmatch, request.placed("query")), None) for kind in (_PAGE, _OFFSET, _CURSOR)
    )
    is_record = isinstance(pages[0], dict) and "id" in pages[0]
    if cursor and (position := _next_in(pages[-1])) is not None and not is_record:
        return {cursor: position}
    if is_record or not items_in(pages[-1]):
        return {}
    if page:
        return {page: asked.get(page, 0) + 1}
    if offset:
        return {offset: asked.get(offset, 0) + len(items_in(pages[-1]))}
    if isinstance(pages[-1], dict) and pages[-1].get("has_more") is True:
        if "starting_after" not in request.arguments:
            raise incomplete("it has more, and does not say how to ask for it")
        return {"starting_after": items_in(pages[-1])[-1]["id"]}
    return {}


def _placed(request: RequestShape, args: Json, place: str) -> Json:
    """By the API's own names. Only a body can carry null."""
    placed = {}
    for name in request.placed(place):
        argument, value = request.arguments[name], args.get(name)
        if argument.joined_by and isinstance(value, list):
            value = argument.joined_by.join(text_of(name, each) for each in value)
        if value is not None or (place == "field" and name in args):
            placed[argument.name] = value
        elif place == "field" and argument.name in request.placed("path"):
            if not argument.required and request.method != "PUT":
                continue
            placed[argument.name] = args.get(argument.name)
    return placed


def _body(request: RequestShape, args: Json) -> tuple[str, bytes | None]:
    """With its media type."""
    media = request.media_type
    if whole := request.placed("body"):
        if (value := args.get(whole[0])) is None:
            return media, None
        return media, canonical(value) if "json" in media else text_of("body", value).encode()
    others = {name: value for name, value in args.items() if name not in request.arguments}
    fields = (others if request.open_body else {}) | _placed(request, args, "field")
    if media.startswith(FORM):
        return media, _encoded(fields).encode()
    if media.startswith(MULTIPART):
        form = httpx2.Request("POST", "/", files=[(name, (None, text)) for name, text in _pairs("", fields)])
        return form.headers.get("content-type", media), form.read()
    return media if "json" in media else "application/json", canonical(fields)


def _encoded(values: Json) -> str:
    return urlencode(list(_pairs("", values)), quote_via=quote)


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """A list repeats its name, and what is nested is named in brackets."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _pairs(f"{name}[{key}]" if name else key, item)
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _pairs(f"{name}[{number}]" if isinstance(item, dict | list) else name, item)
    elif value is not None:
        yield name, text_of(name, value)
