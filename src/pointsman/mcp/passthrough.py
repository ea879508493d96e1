"""Resources, prompts and completions, which pass as if the gateway were not there."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from pointsman.service.runtime import Runtime
from pointsman.upstreams.mcp_client import McpUpstream, all_pages


def _takes_subscriptions(upstream: McpUpstream) -> bool:
    return bool(upstream.capabilities.resources and upstream.capabilities.resources.subscribe)


class Passthrough:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._streams: dict[tuple[str, str], asyncio.Task[None]] = {}  # by upstream and URI

    def _with(self, capability: str) -> list[McpUpstream]:
        return [
            u
            for u in self._runtime.upstreams.values()
            if getattr(u.capabilities, capability, None) is not None
        ]

    def register(self, server: Server[Any]) -> None:
        """Offer only what some upstream offers."""
        add, paged = server.add_request_handler, types.PaginatedRequestParams
        if self._with("resources"):
            add("resources/list", paged, self._list_resources)
            add("resources/templates/list", paged, self._list_templates)
            add("resources/read", types.ReadResourceRequestParams, self._read_resource)
        if any(map(_takes_subscriptions, self._with("resources"))):
            add("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
            add("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe)
        if self._with("prompts"):
            add("prompts/list", paged, self._list_prompts)
            add("prompts/get", types.GetPromptRequestParams, self._get_prompt)
        if self._with("completions"):
            add("completion/complete", types.CompleteRequestParams, self._complete)
        if self._with("logging"):
            add("logging/setLevel", types.SetLevelRequestParams, self._set_level)

    async def _client(self, upstream: McpUpstream) -> Client:
        if not await upstream.reachable() or upstream.client is None:
            raise MCPError(types.INTERNAL_ERROR, f"The upstream `{upstream.name}` is not running.")
        return upstream.client

    async def _all(self, capability: str, field: str) -> list[tuple[McpUpstream, Any]]:
        found = []
        for upstream in self._with(capability):
            fetch = getattr(await self._client(upstream), f"list_{field}")
            try:
                found += [(upstream, item) for item in await all_pages(fetch, field)]
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND:
                    raise
        return found

    async def _first(
        self, upstreams: list[McpUpstream], ask: Callable[[McpUpstream, Client], Awaitable[Any]]
    ) -> Any:
        """The answer of the first upstream that knows the thing."""
        refusal = MCPError(types.INVALID_PARAMS, "No upstream has that.")
        for upstream in upstreams:
            try:
                return await ask(upstream, await self._client(upstream))
            except MCPError as error:
                refusal = error
        raise refusal

    async def _list_resources(self, _request: Any, _params: Any) -> types.ListResourcesResult:
        found = await self._all("resources", "resources")
        return types.ListResourcesResult(resources=[item for _, item in found])

    async def _list_templates(self, _request: Any, _params: Any) -> types.ListResourceTemplatesResult:
        found = await self._all("resources", "resource_templates")
        return types.ListResourceTemplatesResult(resource_templates=[item for _, item in found])

    async def _list_prompts(self, _request: Any, _params: Any) -> types.ListPromptsResult:
        found = await self._all("prompts", "prompts")
        return types.ListPromptsResult(
            prompts=[p.model_copy(update={"name": u.spec.prefix + p.name}) for u, p in found]
        )

    async def _read_resource(self, _request: Any, params: types.ReadResourceRequestParams) -> Any:
        return await self._first(self._with("resources"), lambda _, client: client.read_resource(params.uri))

    async def _get_prompt(self, _request: Any, params: types.GetPromptRequestParams) -> Any:
        owners = [each for each in self._with("prompts") if params.name.startswith(each.spec.prefix)]
        return await self._first(
            sorted(owners, key=lambda upstream: -len(upstream.spec.prefix)),
            lambda upstream, client: client.get_prompt(
                params.name.removeprefix(upstream.spec.prefix), params.arguments
            ),
        )

    async def _complete(self, _request: Any, params: types.CompleteRequestParams) -> Any:
        def complete(upstream: McpUpstream, client: Client) -> Awaitable[Any]:
            ref = params.ref
            if isinstance(ref, types.PromptReference):
                ref = ref.model_copy(update={"name": ref.name.removeprefix(upstream.spec.prefix)})
            known = params.context.arguments if params.context else None
            return client.complete(ref, params.argument.model_dump(), known)

        return await self._first(self._with("completions"), complete)

    async def subscribe(self, uri: str) -> None:
        for upstream in self._with("resources"):
            client, stream = await self._client(upstream), self._streams.get((upstream.name, uri))
            if upstream.modern and (stream is None or stream.done()):
                self._streams[upstream.name, uri] = self._runtime.spawn(upstream.listen(client, [uri]))
            elif not upstream.modern and _takes_subscriptions(upstream):
                await client.subscribe_resource(uri)

    async def _subscribe(self, _request: Any, params: types.SubscribeRequestParams) -> types.EmptyResult:
        await self.subscribe(params.uri)
        return types.EmptyResult()

    async def _unsubscribe(self, _request: Any, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        for upstream in self._with("resources"):
            if stream := self._streams.pop((upstream.name, params.uri), None):
                stream.cancel()
            elif not upstream.modern and _takes_subscriptions(upstream):
                await (await self._client(upstream)).unsubscribe_resource(params.uri)
        return types.EmptyResult()

    async def _set_level(self, _request: Any, params: types.SetLevelRequestParams) -> types.EmptyResult:
        for upstream in self._with("logging"):
            if not upstream.modern:
                await (await self._client(upstream)).set_logging_level(params.level)
        return types.EmptyResult()
