"""What the upstreams that speak plain HTTP share."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, Protocol

from pointsman.config.apis import KEY_ARG
from pointsman.core.tools import Reply, ToolName
from pointsman.engine.catalog import Schema
from pointsman.upstreams.wire import Failure, Response, Wire, unsent

Run = Callable[[dict[str, Any]], Awaitable[Any]]


class Operation(NamedTuple):
    definition: dict[str, Any]  # in the shape of an MCP tool
    run: Run  # raises Failure
    run_whole: Run | None = None  # where `run` may give only a part of the answer


class Api(Protocol):
    wire: Wire

    def operations(self) -> Iterable[Operation]: ...


def operation(
    run: Run, description: str, required: dict[str, Any], optional: dict[str, Any] | None = None
) -> Operation:
    """A vendor's tool. It checks its own arguments, because lookups and audits come by no door."""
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

    async def reachable(self) -> bool:
        return await self._wire.pace.ready()

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return await self._reply(self._operation.run, args)

    async def read_whole(self, args: dict[str, Any]) -> Reply:
        """For a lookup or a watched value: the final answer with all its pages, or an error."""
        reply = await self._reply(self._operation.run_whole or self._operation.run, args)
        if reply.kind == "ok" and reply.acted == "maybe":
            return Reply("error", error="The answer is not final, or is only a part.")
        return reply

    async def _reply(self, run: Run, args: dict[str, Any]) -> Reply:
        try:
            return Reply("ok", await run(args))
        except Failure as failure:
            return failure.reply
        except Exception as error:
            return Reply("lost", error=f"The reply could not be read ({type(error).__name__}).")
