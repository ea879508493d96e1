"""apply: a changed policy."""

from click import option

from pointsman.cli.commands.check import failed_test_lines, replay_lines
from pointsman.cli.options import ANYWHERE, SIGNS, command
from pointsman.cli.output import say
from pointsman.cli.session import Session
from pointsman.cli.signing import make_change, report_change
from pointsman.config.load import load_config
from pointsman.rules.errors import Refused
from pointsman.rules.governance import Activate
from pointsman.service.checking import vet_earlier, vet_file


@command(SIGNS, ANYWHERE)
@option("--to", metavar="DIGEST", help="Go back to this earlier policy instead.")
async def apply(session: Session, to: str | None) -> None:
    """Show how the file's policy has changed, and activate it."""
    async with session.service("inspects") as service:
        governance = await service.governance()
        vetting = vet_file(service, load_config(session.config)) if to is None else vet_earlier(service, to)
        policy, warnings, tests, pack_tests = await vetting
        if failed := failed_test_lines(tests, pack_tests):
            say(failed, err=True)
            raise Refused("The file's own tests fail, so it was not applied.")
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
