"""A document's operations as tools."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from pointsman.config.openapi.compiled import load
from pointsman.config.openapi.model import LOOK_UP, UNDO, WATCH, Compiled, DescribedTool, Json, RequestShape
from pointsman.config.sections import KEY_ARG
from pointsman.config.upstreams import OpenApiSpec
from pointsman.rules.canonical import digest
from pointsman.rules.tools import Reply
from pointsman.upstreams.api import Operation, Run, action_key
from pointsman.upstreams.openapi.items import ItemTools, find_marker, marked
from pointsman.upstreams.openapi.sending import Sender


class OpenApi:
    def __init__(self, name: str, spec: OpenApiSpec, folder: Path) -> None:
        self._compiled = load(name, spec, folder, Compiled)
        self._sender = Sender(name, spec, self._compiled.routes)
        self.wire = self._sender.wire

    def operations(self) -> Iterator[Operation]:
        for name, tool in self._compiled.tools.items():
            request = tool.request
            definition = _definition(name, tool.description, tool.schema, request)
            is_read = request.method in ("GET", "HEAD")
            definition["annotations"] = {"readOnlyHint": is_read}
            whole = partial(self._sender.read_whole, request) if is_read else None
            yield Operation(definition, partial(self._call, request), whole)
            yield from self._own_tools(name, tool)

    async def _call(self, request: RequestShape, args: Json) -> Reply:
        key = ""
        if request.key_header or request.marker:
            key = action_key(args)
            args = {name: value for name, value in args.items() if name != KEY_ARG}
        if request.marker:
            args[request.marker] = marked(args.get(request.marker), key)
        response = await self._sender.send(request, args, key)
        return Reply("ok", response.value, status=response.status)

    def _own_tools(self, name: str, tool: DescribedTool) -> Iterator[Operation]:
        def own(prefix: str, description: str, run: Run) -> Operation:
            sends = [tool.request, tool.item, tool.listing]
            return Operation(
                _definition(prefix + name, description, {"type": "object"}, sends), run, hidden=True
            )

        if tool.item:
            item = ItemTools(self._sender, tool.request, tool.item)
            yield own(WATCH, f"Reads what {name} changes, with GET {tool.item.read.path}", item.watch)
            if tool.undoable:
                yield own(UNDO, f"Deletes what {name} made, or writes back what it replaced.", item.undo)
        if tool.listing:
            find = partial(find_marker, self._sender, tool.request, tool.listing)
            yield own(LOOK_UP, f"Looks for the marker of {name}, with GET {tool.listing.path}", find)


def _definition(name: str, description: str, schema: Json, sends: Any) -> Json:
    pin = {"pointsman/request": digest(msgspec.to_builtins(sends))}
    return {"name": name, "description": description, "inputSchema": schema, "_meta": pin}
