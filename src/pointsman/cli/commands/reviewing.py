"""pending, show, approve and reject."""

from collections.abc import Iterable
from typing import Any

from click import option

from pointsman.cli.options import ANYWHERE, ROLE, SIGNS, SUBJECT, command, flag
from pointsman.cli.render import after_vote, pending_lines, with_next
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory, confirmed_vote
from pointsman.cli.typed import json_value
from pointsman.core.errors import BadInput

GLANCE_S = 2.0  # how long a command waits to show what a live gateway made of its work


@command(ANYWHERE)
async def pending(session: Session) -> None:
    """List all that needs a person, with the next command."""
    async with session.desk() as desk:
        views = await desk.pending()
    session.report(views, pending_lines(session, views))


@command(ANYWHERE)
@SUBJECT
@flag("--reveal", help="Show credentials such as `password`. Declared secrets stay masked.")
async def show(session: Session, subject: str, reveal: bool) -> None:
    """Show an action, a task or a change."""
    async with session.desk() as desk:
        view = await desk.show(subject, reveal)
    session.report(view, with_next(session, view))


@command(SIGNS, ANYWHERE)
@SUBJECT
@option("--set", "settings", metavar="ARG=JSON", multiple=True, help="Edit an argument. May be repeated.")
@ROLE
async def approve(session: Session, subject: str, settings: tuple[str, ...], role: str | None) -> None:
    """Show what is held, and sign your approval."""
    edit = _edit(settings)
    async with session.desk() as desk:
        editor = (await Signatory.at(session, desk)).name
        view = await (desk.preview_edit(subject, edit, editor) if edit else desk.show(subject))
        view = await desk.vote(await confirmed_vote(session, desk, view, "pass", role), edit)
        if view["state"] == "auditing" or (view["state"] in ("ready", "running") and not session.as_json):
            view = await desk.follow(subject, GLANCE_S)
    session.report(view, after_vote(session, view))


def _edit(settings: Iterable[str]) -> dict[str, Any]:
    edit = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not name or not equals or name in edit:
            raise BadInput("--set takes ARG=JSON, such as --set amount=500, once for each argument.")
        edit[name] = json_value(value, f"--set {name}")
    return edit


@command(SIGNS, ANYWHERE)
@SUBJECT
@flag("--depot", help="Also halt its task, or else its agent.")
@ROLE
async def reject(session: Session, subject: str, depot: bool, role: str | None) -> None:
    """Show what is held, and sign your veto, which ends its review."""
    async with session.desk() as desk:
        view = await desk.show(subject)
        view = await desk.vote(
            await confirmed_vote(session, desk, view, "depot" if depot else "turn_back", role)
        )
    lines = after_vote(session, view)
    if depot and view["kind"] != "change":
        lines.append("Its task or agent is halted; `pointsman pending` says how to resume.")
    session.report(view, lines)
