"""memory search and add."""

from click import argument, option

from pointsman.cli.commands.casework import open_case, report_added
from pointsman.cli.options import AS_PERSON, ON_STORE, TASK, command, group
from pointsman.cli.output import field
from pointsman.cli.session import Session
from pointsman.engine.tasks.memory import recall


@command(ON_STORE)
@argument("words", nargs=-1, required=True)
@option("--limit", type=int, metavar="N", default=10, help="How many to show. Default: 10.")
async def search(session: Session, words: tuple[str, ...], limit: int) -> None:
    """Search postmortems and lessons, in English or Chinese."""
    async with session.desk() as desk:
        found = await recall(desk.site.store, " ".join(words), limit)
    lines = []
    for each in found:
        lines += [f"{each['id']}  {each['state']}  {each['title']}", *field("Why", each["reason"])]
        for name in ("hypotheses", "setbacks", "lessons"):
            lines += field(name.capitalize(), each[name])
    session.report(found, lines or ["No earlier task matches."])


@command(AS_PERSON, ON_STORE)
@TASK
@argument("text")
async def add(session: Session, task_id: str, text: str) -> None:
    """Add a lesson to a task that has its verdict."""
    async with open_case(session, task_id) as case:
        report_added(session, await case.lesson(text), "`pointsman memory search` finds it.")


memory = group("Search what earlier tasks taught, and add to it.", search=search, add=add)
