"""One tool of an MCP server, and what each kind of answer means."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from pointsman.core.canonical import parse_json
from pointsman.core.errors import BadInput
from pointsman.core.tools import Reply, ToolName

if TYPE_CHECKING:
    from pointsman.upstreams.mcp import McpUpstream

_MOST_ROUNDS = 10
# The SDK makes these up when it has no usable answer, so they say nothing of what the server did.
_NO_ANSWER_CODES = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.REQUEST_TIMEOUT)
_NO_ANSWER_WORDS = ("Server returned an error response", "Unexpected content type", "SSE ")


class Relay(NamedTuple):
    """The way back to the caller during a call."""

    meta: dict[str, Any]
    progress: Callable[[float, float | None, str | None], Awaitable[None]] | None
    ask: Callable[[Any], Awaitable[Any]]  # a request for input; None if the caller cannot answer


def as_json(model: Any) -> dict[str, Any]:
    dumped: dict[str, Any] = model.model_dump(by_alias=True, mode="json", exclude_none=True)
    return dumped


def without_protocol_keys(meta: Any) -> dict[str, Any]:
    """These describe one connection, and are wrong on the next."""
    return {k: v for k, v in (meta or {}).items() if not k.startswith("io.modelcontextprotocol/")}


class McpTool:
    pinned = True
    interruptible = True

    def __init__(self, upstream: "McpUpstream", tool: types.Tool) -> None:
        self._upstream, self._native = upstream, tool.name
        self.name = ToolName.of(upstream.name, tool.name, upstream.spec.prefix)
        self.definition = as_json(tool)

    async def reachable(self) -> bool:
        await self._upstream.roots.settled.wait()
        return await self._upstream.reachable()

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        client = self._upstream.client
        if client is None:
            return Reply("unsent", error=f"The upstream `{self._upstream.name}` is not running.")
        rounds: list[Any] = []  # in which the tool asked for input, and so was reached
        try:
            return await self._converse(client, args, relay, rounds)
        except MCPError as error:
            if _never_connected(error.__cause__) or isinstance(error, SessionNotFoundError):
                self._upstream.disconnect(client)
                words = f"The upstream `{self._upstream.name}` is out of reach."
                return Reply("lost" if rounds else "unsent", error=words)
            if error.code in _NO_ANSWER_CODES or error.message.startswith(_NO_ANSWER_WORDS):
                return Reply("lost", error="The connection broke before a reply came.")
            return Reply("error", error=error.message, raw={"error": as_json(error.error)})
        except Exception as error:
            return Reply("lost", error=f"The reply could not be read ({type(error).__name__}).")

    async def _converse(
        self, client: Client, args: dict[str, Any], relay: Relay | None, rounds: list[Any]
    ) -> Reply:
        """Not Client.call_tool, which may send a request again by itself."""
        answers, state = None, None
        meta: Any = relay.meta if relay and relay.meta else None
        while len(rounds) < _MOST_ROUNDS:
            result = await client.session.call_tool(
                self._native,
                args,
                progress_callback=relay.progress if relay else None,  # type: ignore[arg-type]
                meta=meta,
                input_responses=answers,
                request_state=state,
                allow_input_required=True,
            )
            if isinstance(result, types.CallToolResult):
                return _reply(result)
            rounds.append(result)
            answers = {
                key: await self._ask(relay, asked) for key, asked in (result.input_requests or {}).items()
            }
            state = result.request_state
            if None in answers.values():
                return Reply("error", error="The tool asks for input, which its caller cannot give here.")
        return Reply("lost", error="The tool kept asking to be called back.")

    async def _ask(self, relay: Relay | None, request: Any) -> Any:
        if relay and (answer := await relay.ask(request)) is not None:
            return answer
        if isinstance(request, types.ListRootsRequest):
            return await self._upstream.roots.source() or types.ListRootsResult(roots=[])
        return None


def _never_connected(cause: BaseException | None) -> bool:
    """The SDK gives the same cause when it cannot resume the reply to a call that did arrive."""
    if not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return False
    return cause.request.method == "POST" and b'"tools/call"' in cause.request.content[:200]


def _reply(result: types.CallToolResult) -> Reply:
    raw = as_json(result)
    raw.pop("resultType", None)
    if meta := without_protocol_keys(raw.pop("_meta", None)):
        raw["_meta"] = meta
    text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
    value = raw.get("structuredContent")
    if value is None:
        try:
            value = parse_json(text)
        except BadInput:
            value = text
    return Reply("error", value, text, raw) if result.is_error else Reply("ok", value, raw=raw)
