"""What a person does. Each answer tells the page's script what comes next: sign, show, or go."""

from typing import Any, cast

from msgspec import Struct, to_builtins
from starlette.responses import JSONResponse, Response

from pointsman.console.visit import Visit, whole_number
from pointsman.ledger.entries import Halted
from pointsman.rules.canonical import parse_json
from pointsman.rules.errors import BadInput, Changed, Refused
from pointsman.rules.governance import EVERYTHING, Accept, Change, Resolve, Resume, TakeOver
from pointsman.rules.limits import LIMITS
from pointsman.rules.reviews import Verdict, Vote
from pointsman.rules.text import millis, shorten, visible_json
from pointsman.service import browsing, links, passkeys
from pointsman.service.view_types import ProposalView


class VoteForm(Struct):
    review: str
    digest: str
    role: str
    verdict: Verdict
    reason: str = ""
    edit: str = ""  # JSON, kept as text so that no browser rounds a number in it
    signature: str = ""


class EditForm(Struct):
    texts: dict[str, str] = {}
    values: dict[str, str] = {}  # as JSON


class ScopeForm(Struct):
    scope: str = EVERYTHING
    reason: str = ""
    halts: str = ""  # the markers of those that the person saw


class ResolutionForm(Struct):
    seen: str  # the ledger index at which the person saw it
    finding: str = ""
    result: str = ""
    agent: str = ""
    close: str = ""  # not empty to end a task as it is
    reason: str = ""


class InviteForm(Struct):
    name: str
    role: str = ""  # empty to add a passkey for someone who is enrolled


class UndoForm(Struct):
    force: str = ""  # not empty to overwrite what has changed since


def _subject(visit: Visit) -> str:
    return str(visit.request.path_params["id"])


def _go(subject_id: str) -> Response:
    return JSONResponse({"go": f"/reviews/{subject_id}"})


def _json(text: str, name: str) -> Any:
    try:
        return parse_json(text)
    except BadInput as error:
        raise BadInput(f"`{shorten(name, 60)}` is {error}. Text needs double quotes.") from None


def _reason(text: str) -> str:
    if len(text) > LIMITS.reason_characters:
        raise BadInput(f"A reason may have {LIMITS.reason_characters} characters. Shorten it.")
    return text.strip()


async def vote(visit: Visit) -> Response:
    """Whoever has a passkey signs: a stolen session cannot vote for them."""
    form, session = await visit.form(VoteForm), visit.session
    visit.service.require_role(session.person.name, form.role)  # an issuer may have given this session fewer
    edit = _json(form.edit, "edit") if form.edit else None
    if edit is not None and not (isinstance(edit, dict) and form.verdict == "pass"):
        raise BadInput("An edit is a JSON object, and goes with an approval.")
    fields = (form.review, form.digest, session.person.name, form.role, form.verdict, _reason(form.reason))
    cast = Vote(*fields, form.signature)
    if visit.passkeys and not cast.signature:
        statement = cast.statement(session.origin)
        return JSONResponse({"get": passkeys.request_options(visit.tenants.url, statement, visit.passkeys)})
    view = await visit.service.vote(cast, edit)
    if view["kind"] == "change" and view["state"] == "enacted":
        change = view["change"]
        if change["kind"] == "resume":
            return JSONResponse({"go": "/"})
        return _go(change.get("action") or change.get("task") or view["id"])
    return _go(view["id"])


async def preview(visit: Visit) -> Response:
    form = await visit.form(EditForm)
    edit = form.texts | {name: _json(text, name) for name, text in form.values.items()}
    if not edit:
        raise BadInput("Nothing is changed yet. Change a value first.")
    view = await visit.service.preview_edit(_subject(visit), edit)
    return JSONResponse({"html": visit.html("preview.html", view=view, edit=visible_json(edit))})


async def _propose(visit: Visit, change: Change, reason: str = "", result: Any = None) -> ProposalView:
    """A person's change always has a review."""
    return cast(ProposalView, await visit.service.propose(change, reason=_reason(reason), result=result))


async def _then_approve(visit: Visit, proposal: ProposalView, reason: str = "") -> Response:
    """The proposer's own approval follows at once, if the review has a place for it."""
    review = proposal["review"]
    roles = (await browsing.voting_rights(visit.session, proposal["id"])).approves_as
    if not roles or (review["grade"] == "steep" and not visit.passkeys):
        return _go(proposal["id"])
    form = VoteForm(review["id"], review["digest"], roles[0], "pass", reason)
    return JSONResponse({"post": "/console/vote", "with": to_builtins(form)})


async def halt(visit: Visit) -> Response:
    """Never kept waiting for a passkey."""
    form = await visit.form(ScopeForm)
    reason = shorten(form.reason.strip(), LIMITS.reason_characters)
    await visit.service.halt(Halted(scope=form.scope, by=visit.session.person.name, reason=reason))
    return JSONResponse({"go": ""})


async def resume(visit: Visit) -> Response:
    form = await visit.form(ScopeForm)
    halts = tuple(whole_number(marker.removeprefix("K")) for marker in form.halts.split())
    proposal = await _propose(visit, Resume(scope=form.scope, halts=halts), form.reason)
    return await _then_approve(visit, proposal, form.reason)


async def resolve(visit: Visit) -> Response:
    form = await visit.form(ResolutionForm)
    if form.finding not in ("happened", "did_not_happen"):
        raise BadInput("Say whether it happened.")
    change = Resolve(
        action=_subject(visit), seen=whole_number(form.seen), happened=form.finding == "happened"
    )
    result = _json(form.result, "result") if change.happened and form.result.strip() else None
    return await _then_approve(visit, await _propose(visit, change, form.reason, result), form.reason)


async def look(visit: Visit) -> Response:
    return _go((await visit.service.look(_subject(visit)))["id"])


async def undo(visit: Visit) -> Response:
    """Leads to the undo's own review, where the person sees what would be sent."""
    form, action = await visit.form(UndoForm), _subject(visit)
    try:
        return _go((await visit.service.undo(action, force=bool(form.force)))["id"])
    except Changed as changed:
        return JSONResponse({"html": visit.html("changed.html", id=action, changed=changed)})


async def reveal(visit: Visit) -> Response:
    """Only on request, so that no page that is left open or passed on holds a credential."""
    view = await visit.service.show(_subject(visit), reveal=True)
    if not view.get("masked"):
        raise Refused("It has no credentials to show.")
    return JSONResponse({"html": visit.html("revealed.html", view=view)})


async def take_over(visit: Visit) -> Response:
    form, person = await visit.form(ResolutionForm), visit.session.person.name
    task, seen = _subject(visit), whole_number(form.seen)
    change = TakeOver(task=task, seen=seen, person=person, agent=form.agent, close=bool(form.close))
    return await _then_approve(visit, await _propose(visit, change, form.reason), form.reason)


async def accept_tools(visit: Visit) -> Response:
    """Leads to the review, which shows the difference."""
    governance = await visit.service.governance()
    offered = {name: tools for name, tools in governance["offered"].items() if tools}
    if not offered:
        raise Refused("No tool waits to be accepted.")
    return _go((await _propose(visit, Accept(tools=offered)))["id"])


async def invite(visit: Visit) -> Response:
    form = await visit.form(InviteForm)
    enrolled = (await visit.service.governance())["people"].get(name := form.name.strip())
    roles = enrolled["roles"] if enrolled and not form.role else [form.role]
    change, link = links.invitation(visit.tenants.url, name, roles, millis(links.INVITATION_LASTS))
    proposal = await _propose(visit, change)
    return JSONResponse({"html": visit.html("invited.html", link=link, view=proposal)})
