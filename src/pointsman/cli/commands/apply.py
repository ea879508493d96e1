"""apply: a changed policy."""

from click import option

from pointsman.cli.commands.check import warnings as slips
from pointsman.cli.commands.check.decisions import failed_test_lines, replay_lines, run_tests
from pointsman.cli.commands.check.warnings import offered_tools, served_tools
from pointsman.cli.options import ANYWHERE, SIGNS, command
from pointsman.cli.output import View, say
from pointsman.cli.session import Service, Session
from pointsman.cli.signing import make_change, report_change
from pointsman.config.load import Config, load_config
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.governance import Activate
from pointsman.rules.policy import Policy


@command(SIGNS, ANYWHERE)
@option("--to", metavar="DIGEST", help="Go back to this earlier policy instead.")
async def apply(session: Session, to: str | None) -> None:
    """Show how the file's policy has changed, and activate it."""
    async with session.service("inspects") as service:
        governance = await service.governance()
        if to is None:
            settings = load_config(session.config)
            policy, warnings = settings.policy, await _vetted(service, settings)
        else:
            policy = _earlier(to, governance["policies"])
            tools = (
                await served_tools(service, {})
                if service.remote
                else (await offered_tools(service, service.runtime.config))[0]
            )
            warnings = slips.warnings(None, await slips.found_in(service, None, policy, tools))
        notes = [f"Warning: {each}" for each in warnings]
        if session.as_json:  # which leaves out what a signer is otherwise shown
            say(notes, err=True)
            notes = []
        if policy.digest == (active := governance["policy"]):
            told = {"state": "active", "policy": active, "warnings": warnings}
            session.report(told, [*notes, "This is the active policy already."])
            return
        replayed = await service.replay(policy.document)
        change = Activate(policy=policy.document, replaces=active)
        view = await make_change(session, service, change, [*replay_lines(replayed), *notes])
    back = f" To go back: {session.aimed(f'pointsman apply --to {active[:12]}')}" if active else ""
    done = f"Applied. Running gateways follow it now.{back}"
    report_change(session, view, done, policy=policy.digest, replay=replayed, warnings=warnings)


def _earlier(start: str, documents: dict[str, View]) -> Policy:
    found = [digest for digest in documents if digest.startswith(start)]
    if len(found) != 1:
        digests = ", ".join(digest[:12] for digest in documents)
        raise BadInput(f"`{start}` does not name one policy. Oldest first, they are: {digests}.")
    return Policy(documents[found[0]])


async def _vetted(service: Service, settings: Config) -> list[str]:
    """Refuses a file that has a mistake, or whose own tests fail, and returns its warnings."""
    tools, unreached = await offered_tools(service, settings)
    found = await slips.found_in(service, settings, settings.policy, tools)
    slips.refuse(settings, found)
    if failed := failed_test_lines(
        run_tests(settings, slips.as_read_here(service, settings.policy), list(tools))
    ):
        say(failed, err=True)
        raise Refused("The file's own tests fail, so it was not applied.")
    return [*unreached, *slips.warnings(settings, found)]
