"""The gateway as an MCP server, on any transport."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from pointsman.engine.requests import Request
from pointsman.extensions.cases.tools import CASE_TOOLS
from pointsman.extensions.team.member import Member
from pointsman.extensions.team.roles import reachable_tools, role_of
from pointsman.mcp.conversation import Conversation, Conversations
from pointsman.mcp.own_tools import OWN_TOOLS, OwnTool, team_tools
from pointsman.mcp.passthrough import Passthrough
from pointsman.mcp.replies import refusal, result_of
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.service.runtime import Runtime
from pointsman.service.views import tools_shown
from pointsman.upstreams.mcp_tool import Relay, without_protocol_keys


class Caller(NamedTuple):
    agent: str
    person: str = ""
    problem: BadInput | None = None  # what the transport found wrong with this request's arguments
    tools: tuple[str, ...] = ("*",)


class McpServer:
    def __init__(
        self,
        runtime: Runtime,
        identify: Callable[[ServerRequestContext[Any]], Caller],
        before_call: Callable[[Conversation], Awaitable[None]] | None = None,
    ) -> None:
        self._runtime, self._identify, self._before_call = runtime, identify, before_call
        self._conversations = Conversations()
        self._own = OWN_TOOLS | (CASE_TOOLS if runtime.config.spec.evidence is not None else {})
        instructions = [
            upstream.instructions for upstream in runtime.upstreams.values() if upstream.instructions
        ]
        self.server: Server[Any] = Server(
            "pointsman",
            version=version("pointsman"),
            instructions="\n\n".join(instructions) or None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self.server.middleware.clear()  # the SDK's tracing would count each hold as an error
        self.passthrough = Passthrough(runtime)
        self.passthrough.register(self.server)

    async def _list_tools(self, context: ServerRequestContext[Any], _params: Any) -> types.ListToolsResult:
        caller = self._identify(context)
        try:
            own, permitted = self._offered(caller)
        except PointsmanError as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None
        shown = await tools_shown(self._runtime.ctx, permitted)
        theirs = [types.Tool.model_validate(tool) for tool in shown if tool["name"] not in own]
        return types.ListToolsResult(tools=[*theirs, *(each.definition for each in own.values())])

    def _offered(self, caller: Caller) -> tuple[dict[str, OwnTool], tuple[str, ...]]:
        """The gateway's own tools for this caller, and the globs of the upstreams' that it may call."""
        if (role := role_of(self._runtime, caller.agent)) is None:
            return self._own, caller.tools
        member = Member(self._runtime, caller.agent, caller.person, role, caller.tools)
        return team_tools(member), reachable_tools(self._runtime, caller.agent, caller.tools)

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = self._identify(context)
        return await self._conversations.hold(
            context.session, params, caller.agent, lambda c: self._call(c, context, caller, params)
        )

    async def _call(
        self,
        conversation: Conversation,
        context: ServerRequestContext[Any],
        caller: Caller,
        params: types.CallToolRequestParams,
    ) -> types.CallToolResult:
        request, preface = _request(conversation, context, caller, params), "Nothing was sent. "
        try:
            if self._before_call:
                await self._before_call(conversation)
            await self._runtime.engine.alive(caller.agent)
            own, request.permitted = self._offered(caller)
            if params.name in own:
                preface = ""  # these are about other calls, which may well have been sent
                if request.problem:
                    raise request.problem
                return await own[params.name].call(self._runtime, request)
            answer = await self._runtime.call(request, mcp=_span_attributes(context))
        except PointsmanError as error:
            if error.code == "unknown_tool":
                raise MCPError(types.INVALID_PARAMS, str(error)) from None
            return refusal(error, preface)
        listed = self._runtime.ctx.catalog.get(params.name)
        return result_of(answer, listed.tool.definition.get("outputSchema") if listed else None)


def _request(
    conversation: Conversation,
    context: ServerRequestContext[Any],
    caller: Caller,
    params: types.CallToolRequestParams,
) -> Request:
    meta = without_protocol_keys(params.meta)
    wants_progress = meta.pop("progress_token", meta.pop("progressToken", None)) is not None
    return Request(
        tool=params.name,
        args=params.arguments or {},
        agent=caller.agent,
        person=caller.person,
        key=meta.get("pointsman/key"),
        context=meta.get("pointsman/context"),
        task="" if meta.get("pointsman/task") is None else meta["pointsman/task"],
        relay=Relay(meta, conversation.progress if wants_progress else None, conversation.ask),
        problem=caller.problem,
        trace=meta if "traceparent" in meta else getattr(context.request, "headers", None),
    )


def _span_attributes(context: ServerRequestContext[Any]) -> dict[str, str]:
    return {
        "mcp.protocol.version": context.protocol_version,
        "jsonrpc.request.id": str(context.request_id),
        "network.transport": "pipe" if context.request is None else "tcp",
    }
