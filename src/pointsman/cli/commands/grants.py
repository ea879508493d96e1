"""grants, and what `approve --grant` does."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from click import argument

from pointsman.cli.options import ANYWHERE, SIGNS, command, flag, group
from pointsman.cli.render import after_vote, change_lines, render
from pointsman.cli.session import Service, Session
from pointsman.cli.signing import Signatory, login
from pointsman.rules.errors import BadInput
from pointsman.rules.governance import Grant
from pointsman.rules.text import span
from pointsman.service.grants import approve_with_grant, grant_from
from pointsman.service.view_types import GrantView, Json, SubjectView

_GLANCE_S = 2.0


async def approve_and_grant(
    session: Session, subjects: Sequence[str], edit: Json, role: str | None, lasts: str | None, **terms: Any
) -> None:
    """Show the call and the grant, ask once, and sign both."""
    if lasts is None:
        raise BadInput("--tool, --when and --uses are a grant's terms. Say how long it lasts: --grant 1h.")
    if edit or len(subjects) != 1:
        raise BadInput("A grant is made from one call, as it is. It releases the others that it covers.")
    async with session.service() as service:
        view = await service.show(subjects[0])
        await _sign(session, service, view, grant_from(view, lasts, **terms), role)


async def _sign(
    session: Session, service: Service, view: SubjectView, grant: Grant, role: str | None
) -> None:
    preview, signatory = await service.preview_change(grant), await Signatory.at(session, service)
    signatory.refuse_agents()
    terms = ["", f"Also {preview['title']}.", *change_lines(preview["change"])]
    session.confirm([*render(view), *terms], f"Approve this, and sign the grant, as {signatory.name}?")
    view, made = await approve_with_grant(
        service, view, grant, lambda review: signatory.vote(review, "pass", session.reason, role)
    )
    if view["state"] in ("ready", "running") and not session.as_json:
        view = await service.follow(view["id"], _GLANCE_S)
    if made["state"] == "enacted":
        end = session.aimed(f"pointsman grants revoke {made['id']}")
        told = f"The grant {made['id']} is in force. To end it: {end}"
    else:
        waits, sign = ", ".join(made["review"]["waiting_for"]), session.next_commands(made)[0]
        told = f"The grant {made['id']} waits for {waits}: {sign}"
    session.report({**view, "granted": made}, [*after_vote(session, view), told])


def _lines(view: GrantView) -> Iterator[str]:
    yield f"{view['id']}  {view['state']}  {view['title']}"
    if view["place"]:
        yield f"  in {view['place']['folder']}"
    signers = f"signed by {', '.join(view['signers']) or 'nobody yet'}"
    if view["state"] == "held":
        yield f"  {signers}; waits for {', '.join(view['waiting_for'])}"
    else:
        of = f" of {view['uses']}" if view["uses"] else ""
        yield f"  {signers}; {span((view['seconds_left'] or 0) * 1000)} left; uses: {view['used']}{of}"


@command(ANYWHERE)
async def list_grants(session: Session) -> None:
    """List the grants that are in force, or wait for signatures."""
    async with session.service() as service:
        views = await service.grants()
    session.report(views, [line for view in views for line in _lines(view)] or ["No grant is in force."])


@command(SIGNS, ANYWHERE)
@argument("grant_ids", metavar="[ID]...", nargs=-1)
@flag("--all", "everything", help="Every grant.")
async def revoke(session: Session, grant_ids: tuple[str, ...], everything: bool) -> None:
    """End grants at once. Any one person can, and it never asks."""
    if bool(grant_ids) == everything:
        raise BadInput("Give the grants' IDs, or --all. `pointsman grants list` lists them.")
    async with session.service() as service:
        name = "" if service.remote else login()
        with suppress(BadInput):  # like a halt, it does not wait to learn who asks
            name = name and (await Signatory.at(session, service)).name
        views = await service.revoke_grants(None if everything else grant_ids, name, session.reason)
    ended = [f"{view['id']} has ended: {view['title']}" for view in views]
    session.report(views, ended or ["No grant is in force."])


grants = group("List and revoke standing approvals.", list=list_grants, revoke=revoke)
