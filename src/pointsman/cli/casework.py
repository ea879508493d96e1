"""A task's hypotheses, risks, rights and state; and memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pointsman.case import Case
from pointsman.cli.options import As, ConfigFile, Id, Json
from pointsman.cli.render import compact, field
from pointsman.cli.reviewing import json_option
from pointsman.cli.session import command, connect, open_desk, report
from pointsman.cli.signing import Signatory
from pointsman.core.errors import BadInput
from pointsman.engine.tasks.evidence import Author
from pointsman.engine.tasks.memory import recall

Text = Annotated[str, Argument(metavar="TEXT")]


@asynccontextmanager
async def open_case(
    config: Path | None, task: str, as_name: str | None, with_tools: bool = False
) -> AsyncIterator[Case]:
    async with open_desk(config) as desk:
        signatory = Signatory(await desk.governance(), as_name)
        signatory.key()  # nothing is signed, but a name counts only with its key
        if with_tools:
            await connect(desk.site)
        yield Case(desk.site.ctx, task, Author(person=signatory.name))


def _added(as_json: bool, marker: str, words: str) -> None:
    report(as_json, {"marker": marker}, [f"{marker}  {words}"])


@command
async def hypothesis(
    task: Id,
    text: Text,
    cites: Annotated[list[str], Option("--cites", metavar="MARKERS", help="Its evidence, such as K12,K13.")],
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """State a hypothesis that cites the task's evidence. A plan names it by its marker."""
    async with open_case(config, task, as_name) as case:
        _added(as_json, await case.hypothesis(text, " ".join(cites).replace(",", " ").split()), text)


@command
async def risk(
    task: Id,
    title: Annotated[str, Argument(metavar="TITLE")],
    score: Annotated[int, Option("--score", metavar="1-5", help="From 4, it adds a reviewer.")],
    mitigation: Annotated[str, Option("--mitigation", metavar="TEXT")],
    responsible: Annotated[str, Option("--responsible", metavar="NAME", help="Who answers for it.")],
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Register a risk. From a score of 4, its responsible person must pass the task's next review."""
    async with open_case(config, task, as_name) as case:
        _added(as_json, await case.risk(title, score, mitigation, responsible), title)


@command
async def right(
    task: Id,
    asset: Annotated[str, Argument(metavar="ASSET")],
    licence: Annotated[str, Option("--licence", "--license", metavar="TEXT")],
    origin: Annotated[str, Option("--origin", metavar="TEXT")],
    owner: Annotated[str, Option("--owner", metavar="TEXT")],
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Register the licence, origin and owner of something that a task uses."""
    async with open_case(config, task, as_name) as case:
        _added(as_json, await case.right(asset, licence, origin, owner), asset)


@command
async def state(
    task: Id,
    value: Annotated[str | None, Option("--set", metavar="JSON", help="The new state.")] = None,
    if_version: Annotated[
        int | None, Option("--if-version", metavar="N", help="The one that you read.")
    ] = None,
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Show a task's shared state, or replace it if nobody else has since."""
    if value is not None and if_version is not None:
        async with open_case(config, task, as_name) as case:
            told = await case.set_state(json_option(value, "--set"), if_version)
    elif value is None and if_version is None:
        async with open_desk(config) as desk:
            if (told := (await desk.show(task)).get("shared_state", {})) == {}:
                raise BadInput(f"{task} is not a task. `pointsman task list` lists them.")
    else:
        raise BadInput("--set and --if-version go together. The first write has --if-version 0.")
    report(as_json, told, [f"version {told['version']}  {told['marker'] or '-'}  {compact(told['value'])}"])


@command
async def add_lesson(
    task: Id, text: Text, as_name: As = None, config: ConfigFile = None, as_json: Json = False
) -> None:
    """Add a lesson to a task that has its verdict."""
    async with open_case(config, task, as_name) as case:
        _added(as_json, await case.lesson(text), "`pointsman memory search` finds it.")


@command
async def search(
    words: Annotated[list[str], Argument(metavar="WORDS...")],
    limit: Annotated[int, Option("--limit", metavar="N", help="How many to show.")] = 10,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Search the postmortems and lessons of tasks that have a verdict, in English or Chinese."""
    async with open_desk(config) as desk:
        found = await recall(desk.site.store, " ".join(words), limit)
    lines = []
    for each in found:
        lines += [f"{each['id']}  {each['state']}  {each['title']}", *field("Why", each["reason"])]
        for name in ("hypotheses", "setbacks", "lessons"):
            lines += field(name.capitalize(), each[name])
    report(as_json, found, lines or ["No earlier task matches."])
