"""What the upstreams that speak plain HTTP share, including answers that come in pages."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, Protocol

import httpx2

from pointsman.config.sections import KEY_ARG
from pointsman.engine.catalog import Schema
from pointsman.rules.limits import LIMITS
from pointsman.rules.tools import OwnStatement, Reply, ToolName
from pointsman.upstreams.wire import Failure, Response, Wire, unsent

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
    base: httpx2.URL,
    url: httpx2.URL,
    first: Response,
    get: Callable[[httpx2.URL], Awaitable[Response]],
    link_in: Callable[[Response], str | None] = lambda page: next_link(page.headers),
) -> Any:
    """One value with the items of every page. Raises Failure, because a part proves no absence."""
    pages, seen = [first], {url}
    while (link := link_in(pages[-1])) is not None:
        url = _within(base, url, link)
        if url in seen:
            raise incomplete("its pages run in a circle")
        if len(pages) >= MOST_PAGES or sum(len(page.text) for page in pages) > LIMITS.result_bytes:
            raise incomplete("it has too many pages")
        seen.add(url)
        pages.append(await get(url))
    return joined([page.value for page in pages])


def joined(values: list[Any]) -> Any:
    """The pages as one. Raises Failure."""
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


Run = Callable[[dict[str, Any]], Awaitable[Any]]


class Operation(NamedTuple):
    definition: dict[str, Any]  # in the shape of an MCP tool
    run: Run  # gives the result, or a whole Reply; raises Failure
    run_whole: Run | None = None  # where `run` may give only a part of the answer
    hidden: bool = False  # from agents: only contracts call it
    statement: OwnStatement | None = None


class Api(Protocol):
    wire: Wire

    def operations(self) -> Iterable[Operation]: ...


def operation(
    run: Run, description: str, required: dict[str, Any], optional: dict[str, Any] | None = None
) -> Operation:
    """A vendor's tool. It checks its own arguments, because lookups and audits skip the check of a call."""
    schema = {
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }
    checker = Schema(schema)

    async def checked(args: dict[str, Any]) -> Any:
        if problem := checker.problem({name: value for name, value in args.items() if name != KEY_ARG}):
            raise unsent(problem)
        return await run(args)

    return Operation({"name": run.__name__, "description": description, "inputSchema": schema}, checked)


async def value_of(sending: Awaitable[Response], missing_ok: bool = False) -> Any:
    try:
        return (await sending).value
    except Failure as failure:
        if failure.status == 404 and missing_ok:
            return None
        raise


def action_key(args: dict[str, Any], name: str = KEY_ARG) -> str:
    if not isinstance(key := args.get(name), str) or not re.fullmatch(r"[\w-]{1,255}", key, re.ASCII):
        raise unsent(f"This tool needs `key_arg: {name}` in its contract. Remove any other `key_arg`.")
    return key


class ApiTool:
    pinned = True  # so that an edit to the file cannot turn an allowed tool into another request
    interruptible = True

    def __init__(self, name: ToolName, operation: Operation, wire: Wire) -> None:
        self.name, self._wire = name, wire
        self.definition, self._operation = operation.definition, operation
        self.hidden = operation.hidden
        self.statement = operation.statement

    async def reachable(self) -> bool:
        return await self._wire.pace.ready()

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return await reply_of(self._operation.run(args))

    async def read_whole(self, args: dict[str, Any]) -> Reply:
        """For a lookup or a watched value: the final answer with all its pages, or an error."""
        reply = await reply_of((self._operation.run_whole or self._operation.run)(args))
        if reply.kind == "ok" and reply.acted == "maybe":
            return Reply("error", error="The answer is not final, or is only a part.")
        return reply


async def reply_of(running: Awaitable[Any]) -> Reply:
    try:
        return result if isinstance(result := await running, Reply) else Reply("ok", result)
    except Failure as failure:
        return failure.reply
    except Exception as error:
        return Reply("lost", error=f"The reply could not be read ({type(error).__name__}).")
