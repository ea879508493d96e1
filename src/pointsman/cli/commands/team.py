"""team export."""

from pathlib import Path

from click import option

from pointsman.cli.options import ON_STORE, command, file_option, group
from pointsman.cli.output import compact
from pointsman.cli.session import Session
from pointsman.config.load import config_path
from pointsman.config.server import check_url
from pointsman.core.errors import BadInput, Mistake
from pointsman.team.agentteams import Export, resource_name
from pointsman.team.roles import ROLES

_NEXT = (
    "1. Add the lines of pointsman-team.yaml to your configuration, and run `pointsman apply`.",
    "2. Upload each of packages/ with `agt apply worker --zip`, then apply manifests/.",
    "3. Enrol each worker's key: pointsman agents add NAME --for PERSON --token-from VARIABLE",
)


@command(ON_STORE)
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
        async with session.desk() as desk:
            governance = desk.site.store.governance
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
