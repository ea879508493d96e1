"""skills list, show and validate; team export."""

from pathlib import Path

from click import argument, option

from pointsman.cli import output
from pointsman.cli.options import ON_STORE, command, file_option, group
from pointsman.cli.output import REFUSED, View, compact, table
from pointsman.cli.session import Session
from pointsman.config.load import config_path
from pointsman.config.settings import check_url
from pointsman.extensions.team.agentteams import Export, resource_name
from pointsman.extensions.team.roles import ROLES
from pointsman.extensions.team.skills import Skill, packaged_skills, read_skill
from pointsman.rules.errors import BadInput, Mistake
from pointsman.rules.text import suggestion

_NEXT = (
    "1. Add the lines of pointsman-team.yaml to your configuration, and run `pointsman apply`.",
    "2. Upload each of packages/ with `agt apply worker --zip`, then apply manifests/.",
    "3. Enrol each worker's key: pointsman agents add NAME --for PERSON --token-from VARIABLE",
)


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
@argument("folders", metavar="[DIR]...", nargs=-1, type=output.path)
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


@command(ON_STORE, finds=False)
@option("--url", metavar="URL", required=True, help="Where workers reach `pointsman serve`.")
@file_option("--out", metavar="DIR", required=True, help="Where to write.")
@option("--name", metavar="NAME", default="pointsman", help="The team's name. Default: pointsman.")
@option("--model", metavar="NAME", default="default", help="The workers' model, as your AgentTeams names it.")
async def export(session: Session, url: str, out: Path, name: str, model: str) -> None:
    """Write AgentTeams manifests, skills and worker packages."""
    try:
        check_url((), url)
    except Mistake as mistake:
        raise BadInput(f"--url: {mistake}") from None
    named: dict[str, list[str]] = {}
    people = ["owner"]
    if session.config or config_path(None).exists():
        async with session.local() as service:
            governance = service.runtime.store.governance
            named, people = governance.policy.spec.agent_roles, list(governance.people) or people
    agents = {role: named.get(role) or [role] for role in ROLES}
    files = dict(
        Export(url.rstrip("/").removesuffix("/mcp"), resource_name(name), model, agents, people).files()
    )
    files["pointsman-team.yaml"] = _settings(agents).encode()
    for file, content in files.items():
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        (out / file).write_bytes(content)
    session.report({"out": str(out), "files": list(files)}, [f"Wrote {len(files)} files to {out}.", *_NEXT])


def _settings(agents: dict[str, list[str]]) -> str:
    roles = "".join(f"  {role}: {compact(names)}\n" for role, names in agents.items())
    return f"wait: 4s   # Higress ends a call after five seconds\nteam: {{}}\nagent_roles:\n{roles}"


team = group("Take a team of agents to AgentTeams.", export=export)
