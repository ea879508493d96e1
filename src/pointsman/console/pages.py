"""The pages of a person who is signed in."""

import re
from typing import Any, get_args

from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from pointsman.console.visit import Handler, Visit
from pointsman.rules.lifecycle import State
from pointsman.service import browsing, overview, proofs


async def _page(visit: Visit, template: str, **values: Any) -> Response:
    return HTMLResponse(visit.html(template, **values, **await browsing.status(visit.session)))


def live(handler: Handler) -> Handler:
    """An open page asks for itself again and again, and says how much of the ledger it has seen."""

    async def unless_seen(visit: Visit) -> Response:
        if visit.request.headers.get("x-seen") == str(visit.seen):
            return Response(status_code=204)
        return await handler(visit)

    return unless_seen


async def frame(visit: Visit) -> Response:
    """The count and the halts alone, for a page that is too costly to make again and again."""
    return await _page(visit, "frame.html", path=visit.query("at"))


async def inbox(visit: Visit) -> Response:
    page = visit.number("page") or 0
    found = await browsing.inbox(visit.session, page)
    return await _page(visit, "inbox.html", **found, page=page, page_size=browsing.PAGE)


async def review(visit: Visit) -> Response:
    details = await browsing.details(visit.session, visit.request.path_params["id"])
    return await _page(visit, f"{details['view']['kind']}.html", **details)


async def tasks(visit: Visit) -> Response:
    rows = await browsing.tasks(visit.session, visit.number("before"))
    return await _page(visit, "tasks.html", rows=rows, more=len(rows) == browsing.PAGE)


async def ledger(visit: Visit) -> Response:
    text = visit.query("q").replace("\0", "")[:200]
    if (marker := re.fullmatch(r"K([0-9]{1,15})", text)) and int(marker[1]) < visit.seen:
        return RedirectResponse(f"/ledger/{marker[1]}", 303)
    states = [*get_args(State), "resolved", "rolled_back", "blocked", "turned_back", "enacted"]
    state = visit.query("state") if visit.query("state") in states else ""
    wanted = browsing.Search(text.split()[:8], state, visit.query("show") == "entries")
    found = await browsing.search(visit.session, wanted, visit.number("before"))
    return await _page(visit, "ledger.html", q=text, wanted=wanted, found=found, states=states)


async def entry(visit: Visit) -> Response:
    index = visit.request.path_params["index"]
    fields = await browsing.entry(visit.session, index)
    return await _page(visit, "entry.html", event=fields | {"index": index}, fields=fields)


async def proof(visit: Visit) -> Response:
    name = visit.request.path_params["id"]
    await visit.service.require_reader_of_all("A proof")
    chunks = await proofs.proof(visit.session.runtime, None if name == "all" else name)
    headers = {"content-disposition": f'attachment; filename="pointsman-{name}.proof.jsonl"'}
    return StreamingResponse(chunks, headers=headers, media_type="application/jsonl")


async def charts(visit: Visit) -> Response:
    figures = await overview.figures(visit.session.runtime, visit.query("period"), visit.session.person)
    return await _page(visit, "overview.html", figures=figures, scale=overview)


async def team(visit: Visit) -> Response:
    return await _page(visit, "team.html", **await browsing.members(visit.session))
