"""A task's hypotheses, risks, rights and shared state."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from click import argument, option

from pointsman.case import Case
from pointsman.cli.connecting import connect
from pointsman.cli.options import AS_PERSON, ON_STORE, TASK, command
from pointsman.cli.output import compact
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory
from pointsman.cli.typed import json_value
from pointsman.core.errors import BadInput
from pointsman.engine.tasks.evidence import Author


@asynccontextmanager
async def open_case(session: Session, task_id: str, with_tools: bool = False) -> AsyncIterator[Case]:
    async with session.desk() as desk:
        signatory = await Signatory.at(session, desk)
        signatory.key()  # nothing is signed, but a name counts only with its key
        if with_tools:
            await connect(desk.site)
        yield Case(desk.site.ctx, task_id, Author(person=signatory.name))


def report_added(session: Session, marker: str, words: str) -> None:
    session.report({"marker": marker}, [f"{marker}  {words}"])


@command(AS_PERSON, ON_STORE)
@TASK
@argument("text")
@option("--cites", metavar="MARKERS", multiple=True, required=True, help="Its evidence, such as K12,K13.")
async def hypothesis(session: Session, task_id: str, text: str, cites: tuple[str, ...]) -> None:
    """State a hypothesis that cites the task's evidence.

    A plan names it by its marker.
    """
    async with open_case(session, task_id) as case:
        report_added(session, await case.hypothesis(text, " ".join(cites).replace(",", " ").split()), text)


@command(AS_PERSON, ON_STORE)
@TASK
@argument("title")
@option("--score", type=int, metavar="1-5", required=True, help="How grave it is.")
@option("--mitigation", metavar="TEXT", required=True, help="What is done about it.")
@option("--responsible", metavar="NAME", required=True, help="Who answers for it.")
async def risk(
    session: Session, task_id: str, title: str, score: int, mitigation: str, responsible: str
) -> None:
    """Register a risk.

    From a score of 4, its responsible person must pass the task's next review.
    """
    async with open_case(session, task_id) as case:
        report_added(session, await case.risk(title, score, mitigation, responsible), title)


@command(AS_PERSON, ON_STORE)
@TASK
@argument("asset")
@option("--licence", metavar="TEXT", required=True, help="Under which it is used.")
@option("--origin", metavar="TEXT", required=True, help="Where it came from.")
@option("--owner", metavar="TEXT", required=True, help="Whose it is.")
async def right(session: Session, task_id: str, asset: str, licence: str, origin: str, owner: str) -> None:
    """Register the right by which the task uses something."""
    async with open_case(session, task_id) as case:
        report_added(session, await case.right(asset, licence, origin, owner), asset)


@command(AS_PERSON, ON_STORE)
@TASK
@option("--set", "value", metavar="JSON", help="The new state.")
@option("--if-version", type=int, metavar="N", help="With --set: the version that you read.")
async def state(session: Session, task_id: str, value: str | None, if_version: int | None) -> None:
    """Show the shared state, or replace it if nobody else has."""
    if value is not None and if_version is not None:
        async with open_case(session, task_id) as case:
            shared = await case.set_state(json_value(value, "--set"), if_version)
    elif value is None and if_version is None:
        async with session.desk() as desk:
            shared = (await desk.show(task_id)).get("shared_state", {})
        if not shared:
            raise BadInput(f"{task_id} is not a task. `pointsman task list` lists them.")
    else:
        raise BadInput("--set and --if-version go together. The first write has --if-version 0.")
    session.report(
        shared, [f"version {shared['version']}  {shared['marker'] or '-'}  {compact(shared['value'])}"]
    )
