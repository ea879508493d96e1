"""An answer that comes in pages, each naming the next in a `Link` header (RFC 8288)."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2

from pointsman.core.limits import LIMITS
from pointsman.core.tools import Reply
from pointsman.upstreams.wire import Failure, Response

MOST_PAGES = 100
_LINK = re.compile(r'<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^<"])*)')
_PARAMETER = re.compile(r';\s*([^\s=;,]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^;,]*)')


def incomplete(why: str) -> Failure:
    return Failure(Reply("error", error=f"The whole answer could not be read: {why}."))


def next_link(headers: httpx2.Headers) -> str | None:
    """Not the HTTP client's own `links`, which misses a `rel` of several words and cuts a URL at `;`."""
    for target, parameters in _LINK.findall(headers.get("link", "")):
        for name, value in _PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in value.lower().strip("\"' ").split():
                return str(target).strip()
    return None


async def all_pages(
    base: httpx2.URL, url: httpx2.URL, first: Response, get: Callable[[httpx2.URL], Awaitable[Response]]
) -> Any:
    """One value with the items of every page. Raises Failure, because a part proves no absence."""
    pages, seen = [first], {url}
    while (link := next_link(pages[-1].headers)) is not None:
        url = _within(base, url, link)
        if url in seen:
            raise incomplete("its pages run in a circle")
        if len(pages) >= MOST_PAGES or sum(len(page.text) for page in pages) > LIMITS.result_bytes:
            raise incomplete("it has too many pages")
        seen.add(url)
        pages.append(await get(url))
    values = [page.value for page in pages]
    if len(values) > 1 and {type(value) for value in values} not in ({list}, {dict}):
        raise incomplete("its pages are not all lists, or all objects")
    return _joined(values)[0]


def _within(base: httpx2.URL, url: httpx2.URL, link: str) -> httpx2.URL:
    """Each request carries the credentials, including those that `base` holds."""
    try:
        following = url.join(link)
    except httpx2.InvalidURL:
        raise incomplete("the link to its next page is not a URL") from None
    if (following.scheme, following.host, following.port) != (base.scheme, base.host, base.port):
        raise incomplete("its next page is on another host")
    for name, value in base.params.multi_items():
        if name not in following.params:
            following = following.copy_add_param(name, value)
    return following.copy_with(userinfo=base.userinfo, fragment=None)


def _joined(values: list[Any]) -> list[Any]:
    """The one value that they make, or none: a page's own count or cursor says nothing of the whole."""
    values = [value for value in values if value is not None] or [None]
    if all(isinstance(value, list) for value in values):
        return [[item for value in values for item in value]]
    if all(isinstance(value, dict) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return [{key: each for key in keys for each in _joined([value.get(key) for value in values])}]
    return values[:1] if all(value == values[0] for value in values) else []
