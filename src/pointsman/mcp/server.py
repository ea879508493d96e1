"""The gateway as an MCP server, on any transport."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from pointsman.mcp.conversation import Conversation, Conversations
from pointsman.mcp.own_tools import OwnCall, own_tools_of
from pointsman.mcp.passthrough import Passthrough
from pointsman.mcp.replies import refusal, result_of
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.service.agents import AgentService
from pointsman.service.runtime import Runtime
from pointsman.upstreams.mcp_tool import Relay, without_protocol_keys


class Caller(NamedTuple):
    agent: AgentService
    problem: BadInput | None = None  # what the transport found wrong with this request's arguments


class McpServer:
    def __init__(
        self,
        runtime: Runtime,
        identify: Callable[[ServerRequestContext[Any]], Caller],
        before_call: Callable[[Conversation], Awaitable[None]] | None = None,
    ) -> None:
        self._identify, self._before_call = identify, before_call
        self._conversations = Conversations()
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
        agent = self._identify(context).agent
        try:
            own, shown = own_tools_of(agent), await agent.definitions()
        except PointsmanError as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None
        theirs = [types.Tool.model_validate(tool) for tool in shown if tool["name"] not in own]
        return types.ListToolsResult(tools=[*theirs, *(each.definition for each in own.values())])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = self._identify(context)
        return await self._conversations.hold(
            context.session, params, caller.agent.name, lambda c: self._call(c, context, caller, params)
        )

    async def _call(
        self,
        conversation: Conversation,
        context: ServerRequestContext[Any],
        caller: Caller,
        params: types.CallToolRequestParams,
    ) -> types.CallToolResult:
        agent, tool, args = caller.agent, params.name, params.arguments or {}
        meta = without_protocol_keys(params.meta)
        wants_progress = meta.pop("progress_token", meta.pop("progressToken", None)) is not None
        relay = Relay(meta, conversation.progress if wants_progress else None, conversation.ask)
        key = meta.get("pointsman/key")
        task = "" if meta.get("pointsman/task") is None else meta["pointsman/task"]
        preface = "Nothing was sent. "
        try:
            if self._before_call:
                await self._before_call(conversation)
            await agent.alive()
            if own := own_tools_of(agent).get(tool):
                preface = ""  # these are about other calls, which may well have been sent
                if caller.problem:
                    raise caller.problem
                return await own.call(agent, OwnCall(tool, args, key, task, relay))
            answer = await agent.call(
                tool,
                args,
                key=key,
                context=meta.get("pointsman/context"),
                task=task,
                relay=relay,
                trace=meta if "traceparent" in meta else getattr(context.request, "headers", None),
                problem=caller.problem,
                mcp=_span_attributes(context),
            )
        except PointsmanError as error:
            if error.code == "unknown_tool":
                raise MCPError(types.INVALID_PARAMS, str(error)) from None
            return refusal(error, preface)
        return result_of(answer, agent.result_check(tool))


def _span_attributes(context: ServerRequestContext[Any]) -> dict[str, str]:
    return {
        "mcp.protocol.version": context.protocol_version,
        "jsonrpc.request.id": str(context.request_id),
        "network.transport": "pipe" if context.request is None else "tcp",
    }
