"""apply: a changed policy."""

from click import option

from pointsman.cli.commands.check.decisions import failed_test_lines, replay_lines, run_tests
from pointsman.cli.commands.check.slips import unknown_names
from pointsman.cli.commands.tools import known_tools
from pointsman.cli.options import ANYWHERE, SIGNS, command
from pointsman.cli.output import View, say
from pointsman.cli.session import Session
from pointsman.cli.signing import make_change, report_change
from pointsman.config.load import Config, load_config
from pointsman.core.changes import Activate
from pointsman.core.errors import BadInput, Refused
from pointsman.core.policy import Policy


@command(SIGNS, ANYWHERE)
@option("--to", metavar="DIGEST", help="Go back to this earlier policy instead.")
async def apply(session: Session, to: str | None) -> None:
    """Show how the file's policy has changed, and activate it."""
    async with session.desk("inspects") as desk:
        governance = await desk.governance()
        if to is None:
            settings = load_config(session.config)
            policy, warnings = settings.policy, _vetted(settings, governance)
        else:
            policy, warnings = _earlier(to, governance["policies"]), []
        if policy.digest == (active := governance["policy"]):
            session.report({"state": "active", "policy": active}, ["This is the active policy already."])
            return
        replayed = await desk.replay(policy.document)
        change = Activate(policy=policy.document, replaces=active)
        view = await make_change(session, desk, change, [*replay_lines(replayed), *warnings])
    back = f" To go back: {session.aimed(f'pointsman apply --to {active[:12]}')}" if active else ""
    view |= {"policy": policy.digest, "replay": replayed}
    report_change(session, view, f"Applied. Running gateways follow it now.{back}")


def _earlier(start: str, documents: dict[str, View]) -> Policy:
    found = [digest for digest in documents if digest.startswith(start)]
    if len(found) != 1:
        digests = ", ".join(digest[:12] for digest in documents)
        raise BadInput(f"`{start}` does not name one policy. Oldest first, they are: {digests}.")
    return Policy(documents[found[0]])


def _vetted(settings: Config, governance: View) -> list[str]:
    """Refuses a file whose own tests fail, and returns its warnings."""
    tools = known_tools(settings, governance)
    if failed := failed_test_lines(run_tests(settings, tools)):
        say(failed, err=True)
        raise Refused("The file's own tests fail, so it was not applied.")
    slips = [mistake for mistake, is_slip in unknown_names(settings, tools) if is_slip]
    return [f"Warning: line {settings.file.line(each.path)}: {each.problem}" for each in slips]
