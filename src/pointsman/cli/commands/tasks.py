"""task: opening one, and taking it through its stops."""

from pathlib import Path
from typing import get_args

from click import argument, option

from pointsman.cli import typed
from pointsman.cli.commands import casework
from pointsman.cli.commands.evidence import SOURCES
from pointsman.cli.commands.reviewing import GLANCE_S, show
from pointsman.cli.options import ANYWHERE, AS_PERSON, SIGNS, TASK, command, group
from pointsman.cli.output import REFUSED, View, table, warn
from pointsman.cli.render import with_next
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory, make_change, report_change
from pointsman.config.files import read_text
from pointsman.core.changes import TakeOver
from pointsman.core.errors import BadInput
from pointsman.core.spec import Grade
from pointsman.core.tasks import RISK_INPUTS, risk_grade
from pointsman.core.text import suggestion
from pointsman.engine.tasks.files import examine, submit_files
from pointsman.evidence.locker import read_file

_GRADES: tuple[Grade, ...] = get_args(Grade)  # the mildest first
GRADED = (
    option("--grade", metavar="GRADE", help="gentle, medium or steep."),
    option("--risk", metavar="I,S,R,T", help="Impact, sensitivity, reversibility and trust, each 0 to 1."),
)


def _grade(given: str | None, risk: str | None) -> Grade | None:
    """The stricter of the two."""
    if given is not None and given not in _GRADES:
        raise BadInput(f"`{given}` is not a grade. {suggestion(given, _GRADES)}")
    if risk is None:
        return given
    try:
        inputs = dict(zip(RISK_INPUTS, map(float, risk.replace(",", " ").split()), strict=True))
    except ValueError:
        inputs = {}
    if not inputs or not all(0 <= value <= 1 for value in inputs.values()):
        warn("--risk is not four numbers from 0 to 1, so the grade is steep.")
    return max(risk_grade(inputs), given or _GRADES[0], key=_GRADES.index)


@command(GRADED, AS_PERSON, ANYWHERE)
@argument("title")
@option("--owner", metavar="NAME", help="Who answers for it. Default: you.")
@option("--agent", metavar="NAME", default="", help="Who does the work.")
async def open_task(
    session: Session, title: str, owner: str | None, agent: str, grade: str | None, risk: str | None
) -> None:
    """Open a task, and the review of its first stop.

    With no grade or risk it is steep.
    """
    graded = _grade(grade, risk)
    async with session.desk() as desk:
        owner = owner or (await Signatory.at(session, desk)).name
        view = await desk.open_task(title, owner, graded or "steep", agent)
    if graded is None:
        warn("with no --grade or --risk the grade is steep, and a grade only rises.")
    session.report(view, with_next(session, view))


@command(ANYWHERE)
async def list_tasks(session: Session) -> None:
    """List the tasks."""
    async with session.desk() as desk:
        tasks = await desk.tasks()
    rows = [(each["id"], each["state"], each["track"], each["grade"], each["title"]) for each in tasks]
    session.report(tasks, table(rows) or ["There are no tasks."])


@command(GRADED, ANYWHERE)
@TASK
@argument("files", metavar="FILE...", nargs=-1, required=True, type=typed.path)
@SOURCES
async def submit(
    session: Session,
    task_id: str,
    files: tuple[Path, ...],
    sources: Path | None,
    grade: str | None,
    risk: str | None,
) -> int:
    """Open the next stop's review over these files' digests.

    A claims.json among them is checked first. A grade or risk can only raise the task's grade.
    """
    risen = _grade(grade, risk)
    async with session.desk() as desk:
        if desk.remote:  # the files are here, so a server hears only of claims that passed
            digests, found = examine(files, sources, read_file)
            failures = found or []
            view = await (desk.show(task_id) if failures else desk.submit(task_id, digests, risen))
        else:
            _, failures = await submit_files(desk.site.ctx, task_id, files, read_file, sources, risen)
            view = await desk.show(task_id)
        if view["state"] == "auditing":
            view = await desk.follow(task_id, GLANCE_S)
    shown = view | {"reason": ["Its claims failed their check.", *failures]} if failures else view
    session.report(view | {"failures": failures}, with_next(session, shown))
    return REFUSED if failures or view["verdict"] == "blocked" else 0


@command(ANYWHERE)
@TASK
@argument("label")
@argument("payload", metavar="JSON")
async def seal(session: Session, task_id: str, label: str, payload: str) -> None:
    """Record a labelled payload in the ledger, as a marker.

    JSON is the payload, or @FILE that holds it.
    """
    text = read_text(typed.path(payload[1:])) if payload.startswith("@") else payload
    async with session.desk() as desk:
        sealed = await desk.seal(task_id, label, typed.json_value(text, "The payload"))
    session.report(sealed, [f"{sealed['marker']}  {label}"])


@command(SIGNS, ANYWHERE)
@TASK
@option("--agent", metavar="NAME", default="", help="Hand the work to this agent.")
async def takeover(session: Session, task_id: str, agent: str) -> None:
    """Accept a blocked task, and let it go on.

    This approves nothing, and the audit still gives the verdict.
    """
    made = await _take_over(session, task_id, agent=agent)
    by_hand = session.aimed(f"pointsman plan run --task {task_id}")
    report_change(session, made, f"{task_id} goes on in any gateway with its tools, or with: {by_hand}")


@command(SIGNS, ANYWHERE)
@TASK
async def close(session: Session, task_id: str) -> None:
    """End a task that is blocked or turned back, as it is.

    Nothing more is run or undone.
    """
    report_change(session, await _take_over(session, task_id, close=True), f"{task_id} is closed.")


async def _take_over(session: Session, task_id: str, agent: str = "", close: bool = False) -> View:
    async with session.desk() as desk:
        view, person = await desk.show(task_id), (await Signatory.at(session, desk)).name
        change = TakeOver(task=task_id, seen=view.get("phase_at", 0), person=person, agent=agent, close=close)
        return await make_change(session, desk, change, [f"  {view['reason']}"])


task = group(
    "Open and follow work that passes several stops.",
    open=open_task,
    list=list_tasks,
    show=show,
    submit=submit,
    seal=seal,
    takeover=takeover,
    close=close,
    hypothesis=casework.hypothesis,
    risk=casework.risk,
    right=casework.right,
    state=casework.state,
)
