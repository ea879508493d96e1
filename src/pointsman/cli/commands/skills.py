"""skills list, show and validate."""

from pathlib import Path

from click import argument

from pointsman.cli import typed
from pointsman.cli.options import command, group
from pointsman.cli.output import REFUSED, View, table
from pointsman.cli.session import Session
from pointsman.core.errors import BadInput
from pointsman.core.text import suggestion
from pointsman.team.skills import Skill, packaged_skills, read_skill


def _view(skill: Skill) -> View:
    about = {name: getattr(skill, name) for name in ("name", "version", "owner", "description")}
    return about | {"tools": [skill.definition(tool) for tool in skill.tools]}


@command()
def list_skills(session: Session) -> None:
    """List the skills that come with Pointsman."""
    packaged = packaged_skills().values()
    rows = [(skill.name, skill.version, skill.owner, ", ".join(skill.tools)) for skill in packaged]
    session.report(list(map(_view, packaged)), table(rows))


@command()
@argument("name")
def show(session: Session, name: str) -> None:
    """Show a skill."""
    if (skill := packaged_skills().get(name)) is None:
        raise BadInput(f"There is no skill `{name}`. {suggestion(name, packaged_skills())}")
    session.report(_view(skill) | {"text": skill.text}, skill.text.splitlines())


@command()
@argument("folders", metavar="[DIR]...", nargs=-1, type=typed.path)
def validate(session: Session, folders: tuple[Path, ...]) -> int:
    """Check that skills have the format, and all that a team needs.

    With no DIR, it checks those that come with Pointsman.
    """
    problems = {str(folder): _problem(folder) for folder in folders} or dict.fromkeys(packaged_skills())
    session.report(
        [{"name": name, "problem": problem} for name, problem in problems.items()],
        [problem or f"{name} is valid." for name, problem in problems.items()],
    )
    return REFUSED if any(problems.values()) else 0


def _problem(folder: Path) -> str | None:
    try:
        tools = read_skill(folder.parent if folder.is_file() else folder).tools
    except BadInput as error:
        return str(error)
    unknown = set(tools) - {tool for skill in packaged_skills().values() for tool in skill.tools}
    return f"No tool stands behind {', '.join(sorted(unknown))}." if unknown else None


skills = group(
    "List, show and validate the skills of a team's agents.", list=list_skills, show=show, validate=validate
)
