"""The pages of a person who is signed in."""

import re
from typing import Any, get_args

from starlette.responses import HTMLResponse, RedirectResponse, Response

from pointsman.console import overview, queries
from pointsman.console.queries import seat_of
from pointsman.console.visit import Handler, Visit
from pointsman.http.people import proof_response
from pointsman.rules.errors import NotFound
from pointsman.rules.lifecycle import State
from pointsman.rules.reviews import VIEWER
from pointsman.service import views
from pointsman.store.transaction import Transaction


async def _page(visit: Visit, template: str, **values: Any) -> Response:
    def around(tx: Transaction) -> dict[str, Any]:
        return {"waiting": queries.waiting_count(tx), "haltable": queries.haltable(tx), "now": tx.now}

    return HTMLResponse(visit.html(template, **values, **await visit.read(around)))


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
    page, person = visit.number("page") or 0, visit.session.person
    rows, lately = await visit.read(lambda tx: (queries.inbox(tx, page, person), queries.lately(tx)))
    offered = visit.session.runtime.store.governance.offered
    changed = [f"{upstream}/{name}" for upstream, tools in offered.items() for name in tools]
    return await _page(
        visit, "inbox.html", rows=rows, lately=lately, changed=changed, page=page, page_size=queries.PAGE
    )


async def review(visit: Visit) -> Response:
    subject_id = visit.request.path_params["id"]

    def read(tx: Transaction) -> dict[str, Any]:
        try:
            subject = tx.subject(subject_id)
        except NotFound:  # its advice is for a terminal
            raise NotFound("Nothing has that ID here. Check the link, or search the ledger.") from None
        view = views.view(tx, subject)
        return {
            "view": view,
            "events": queries.history(tx, subject_id),
            "similar": queries.similar(tx, subject_id) if view["kind"] == "action" else [],
            "seat": seat_of(visit.session.person, subject, tx.governance),
            "agent_roles": tx.governance.policy.spec.agent_roles,
            "in_task": view["kind"] == "action" and tx.task_named(view["task"] or "") is not None,
            "people": tx.governance.people,
        }

    values = await visit.read(read)
    return await _page(visit, f"{values['view']['kind']}.html", **values)


async def tasks(visit: Visit) -> Response:
    before = visit.number("before")
    rows = await visit.read(lambda tx: queries.tasks(tx, before))
    return await _page(visit, "tasks.html", rows=rows, more=len(rows) == queries.PAGE)


async def ledger(visit: Visit) -> Response:
    text, store = visit.query("q").replace("\0", "")[:200], visit.session.runtime.store
    if (marker := re.fullmatch(r"K([0-9]{1,15})", text)) and int(marker[1]) < store.size:
        return RedirectResponse(f"/ledger/{marker[1]}", 303)
    states = [*get_args(State), "resolved", "rolled_back", "blocked", "turned_back", "enacted"]
    state = visit.query("state") if visit.query("state") in states else ""
    wanted = queries.Search(text.split()[:8], state, visit.query("show") == "entries")
    found = await queries.search(store, wanted, visit.number("before"))
    return await _page(visit, "ledger.html", q=text, wanted=wanted, found=found, states=states)


async def entry(visit: Visit) -> Response:
    index = visit.request.path_params["index"]
    if index >= visit.seen:
        raise NotFound("The ledger has no such entry yet.")
    found, _ = await visit.read(lambda tx: tx.entry(index))
    return await _page(visit, "entry.html", event=queries.event(index, found), fields=queries.plain(found))


async def proof(visit: Visit) -> Response:
    name = visit.request.path_params["id"]
    response = await proof_response(visit.session.runtime, name)
    response.headers["content-disposition"] = f'attachment; filename="pointsman-{name}.proof.jsonl"'
    return response


async def charts(visit: Visit) -> Response:
    figures = await overview.figures(visit.session.runtime.store, visit.query("period"))
    return await _page(visit, "overview.html", figures=figures, scale=overview)


async def team(visit: Visit) -> Response:
    governance = visit.session.runtime.store.governance
    roles = [role for grade in ("gentle", "medium", "steep") for role in governance.policy.roles(grade)]
    return await _page(visit, "team.html", governance=governance, roles=[*dict.fromkeys(roles), VIEWER])
