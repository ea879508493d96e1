"""The routes that give proofs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from pointsman.core.errors import Refused
from pointsman.doors.http.routing import Call, Routes
from pointsman.engine.proofs import export
from pointsman.site import Site

routes = Routes()
_LINES = "application/jsonl"


class Disclosure(Struct):
    disclose: Annotated[str, Meta(description="all, none, or names of values, parted by commas.")] = "all"


@routes.add("GET", "/proofs/{id}", "person", query=Disclosure, returns=_LINES)
async def get_proof(call: Call) -> Response:
    """The proof of an action, a task or a change. With the ID `all`, of the whole ledger."""
    return await proof_response(call.who.site, call.id, call.query.disclose)


async def proof_response(site: Site, subject: str, disclose: str = "all") -> Response:
    chunks = export.proof(
        site.store, site.engine.checkpoints, None if subject == "all" else subject, [disclose]
    )
    first = await anext(chunks)  # a refusal comes before it, while a status can still be sent

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(whole(), media_type=_LINES)


@routes.add("GET", "/actions/{id}/receipt", "anyone", returns=_LINES)
async def get_receipt(call: Call) -> Response:
    """A settled action's request and outcome, under a signed checkpoint."""
    who, site = call.who, call.who.site
    action = await site.store.read(lambda tx: tx.action(call.id))
    if who.is_agent and action.call.agent != who.name:
        raise Refused(f"{action.id} ({action.state}) is another agent's action.", "denied")
    return Response(await export.receipt(site.store, site.engine.checkpoints, call.id), media_type=_LINES)


@routes.add("GET", "/checkpoint", "anyone", returns="text/plain")
async def get_checkpoint(call: Call) -> Response:
    """The ledger's size and root, as a signed note."""
    return Response((await call.who.site.engine.checkpoints.for_export()).note, media_type="text/plain")


@routes.add("GET", "/trust", "person")
async def get_trust(call: Call) -> Any:
    """The keys and policies that the ledger names. An auditor confirms them with their owners."""
    return await export.trust(call.who.site.store)
