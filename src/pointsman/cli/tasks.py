"""task and plan."""

import signal
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from pointsman.cli.options import As, ConfigFile, Id, Json, Reason, Yes
from pointsman.cli.render import View, table, with_next
from pointsman.cli.reviewing import json_option
from pointsman.cli.session import REFUSED, WAITING, command, connect, open_desk, report, say
from pointsman.cli.signing import Signatory, make_change, report_change
from pointsman.config.files import YamlFile, read_text
from pointsman.core.changes import TakeOver
from pointsman.core.errors import BadInput
from pointsman.core.plans import Plan, check_plan
from pointsman.core.policy import strictest
from pointsman.core.shapes import convert
from pointsman.core.spec import Grade
from pointsman.core.tasks import RISK_INPUTS, risk_grade
from pointsman.core.text import suggestion
from pointsman.engine.plans.submit import PlanRequest, submit_plan
from pointsman.engine.tasks.files import examine, submit_files
from pointsman.evidence.locker import read_file

_GLANCE_S = 2.0

GivenGrade = Annotated[str | None, Option("--grade", metavar="GRADE", help="gentle, medium or steep.")]
Risk = Annotated[
    str | None,
    Option(
        "--risk", metavar="I,S,R,T", help="Impact, sensitivity, reversibility and trust, each from 0 to 1."
    ),
]


def _grade(given: str | None, risk: str | None) -> Any:
    """The stricter of the two, or None for neither."""
    if given is not None and given not in get_args(Grade):
        raise BadInput(f"`{given}` is not a grade. {suggestion(given, get_args(Grade))}")
    if risk is None:
        return given
    try:
        inputs = dict(zip(RISK_INPUTS, map(float, risk.replace(",", " ").split()), strict=True))
    except ValueError:
        inputs = {}
    if not inputs or not all(0 <= value <= 1 for value in inputs.values()):
        say(["Warning: --risk is not four numbers from 0 to 1, so the grade is steep."], err=True)
    grades: list[Any] = [risk_grade(inputs), given or "gentle"]
    return strictest(grades)


@command
async def open_task(
    title: Annotated[str, Argument(metavar="TITLE")],
    grade: GivenGrade = None,
    risk: Risk = None,
    owner: Annotated[str | None, Option("--owner", metavar="NAME", help="Default: you.")] = None,
    agent: Annotated[
        str, Option("--agent", metavar="NAME", help="Who does the work.", show_default=False)
    ] = "",
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Open a task, and the review of its first stop. With no grade or risk it is steep."""
    async with open_desk(config) as desk:
        owner = owner or Signatory(await desk.governance(), as_name).name
        view = await desk.open_task(title, owner, _grade(grade, risk) or "steep", agent)
    if grade is None and risk is None:
        say(["Warning: with no --grade or --risk the grade is steep, and a grade only rises."], err=True)
    report(as_json, view, with_next(view))


@command
async def list_tasks(config: ConfigFile = None, as_json: Json = False) -> None:
    """List the tasks."""
    async with open_desk(config) as desk:
        tasks = await desk.tasks()
    rows = [(task["id"], task["state"], task["track"], task["grade"], task["title"]) for task in tasks]
    report(as_json, tasks, table(list(rows)) if rows else ["There are no tasks."])


@command
async def submit(
    task: Id,
    files: Annotated[list[Path], Argument(metavar="FILE...")],
    grade: GivenGrade = None,
    risk: Risk = None,
    sources: Annotated[
        Path | None, Option("--sources", metavar="FILE", help="For claims among the files.")
    ] = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Open the next stop's review over these files' digests. A claims.json among them is checked first."""
    async with open_desk(config) as desk:
        risen = _grade(grade, risk)
        if desk.remote:  # the files are here, so a server hears only of claims that passed
            digests, found = examine(files, sources, read_file)
            failures = found or []
            view = await (desk.show(task) if failures else desk.submit(task, digests, risen))
        else:
            _, failures = await submit_files(desk.site.ctx, task, files, read_file, sources, risen)
            view = await desk.show(task)
        if view["state"] == "auditing":
            view = await desk.follow(task, _GLANCE_S)
    shown = view | {"reason": ["Its claims failed their check.", *failures]} if failures else view
    report(as_json, view | {"failures": failures}, with_next(shown))
    return REFUSED if failures or view["verdict"] == "blocked" else 0


@command
async def seal(
    task: Id,
    label: Annotated[str, Argument(metavar="LABEL")],
    payload: Annotated[str, Argument(metavar="JSON", help="The payload, or @FILE that holds it.")],
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Record a labelled payload in the ledger, as a marker."""
    text = read_text(Path(payload[1:])) if payload.startswith("@") else payload
    async with open_desk(config) as desk:
        sealed = await desk.seal(task, label, json_option(text, "The payload"))
    report(as_json, sealed, [f"{sealed['marker']}  {label}"])


@command
async def takeover(
    task: Id,
    agent: Annotated[
        str, Option("--agent", metavar="NAME", help="Hand the work to this agent.", show_default=False)
    ] = "",
    as_name: As = None,
    reason: Reason = "",
    yes: Yes = False,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Accept a blocked task and let it go on. This approves nothing; the audit still gives the verdict."""
    async with open_desk(config) as desk:
        view, person = await desk.show(task), Signatory(await desk.governance(), as_name).name
        change = TakeOver(task=task, seen=view.get("phase_at", 0), person=person, agent=agent)
        made = await make_change(desk, change, as_name, reason, yes, as_json, [f"  {view['reason']}"])
    report_change(
        made,
        as_json,
        f"{task} goes on in any gateway with its tools, or with: pointsman plan run --task {task}",
    )


@command
async def run_plan(
    file: Annotated[Path | None, Argument(metavar="[FILE]")] = None,
    agent: Annotated[
        str | None, Option("--agent", metavar="NAME", help="Who submits it. Default: agent.")
    ] = None,
    task: Annotated[
        str, Option("--task", metavar="ID", help="Go on with this task.", show_default=False)
    ] = "",
    key: Annotated[str | None, Option("--key", metavar="TEXT", help="The same key is the same run.")] = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Submit a plan, drive it as far as it can go, and print its task."""
    if file is None and not task:
        raise BadInput("Name a plan's file, or a task to go on with: --task ID.")
    source = YamlFile(file) if file else None
    if source:
        with source.located():
            check_plan(convert(source.document, Plan))
    async with open_desk(config, "acts") as desk:
        site, replayed = desk.site, False
        earlier: View = await desk.show(task) if task else {}
        await connect(site)
        if source:
            request = PlanRequest(
                source.document, agent or earlier.get("agent") or "agent", task=task, key=key
            )
            with source.located():
                record, replayed = await submit_plan(site.ctx, request)
            task = record.id
        signal.signal(signal.SIGTERM, lambda *_: setattr(site.ctx, "draining", True))
        view = await desk.follow(task, float("inf") if await desk.can_drive(task) else site.ctx.wait_s)
    again = replayed and not earlier and view["verdict"] in ("resolved", "rolled_back")
    note = [
        "This plan ran just now, so nothing was sent again. To run it again on purpose, give a new --key."
    ] * again
    report(as_json, view | {"replayed": replayed}, [*with_next(view), *note])
    if view["verdict"] == "resolved":
        return 0
    return REFUSED if view["verdict"] or view["track"] == "siding" else WAITING
