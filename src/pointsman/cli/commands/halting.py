"""halt and resume."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from click import option

from pointsman.cli.options import ANYWHERE, SIGNS, command
from pointsman.cli.output import REFUSED, quoted, say, warn
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory, login, make_change, report_change
from pointsman.config.load import load_store_only
from pointsman.keys.keys import Key
from pointsman.ledger.entries import Halted
from pointsman.ledger.note import b64
from pointsman.rules.errors import BadInput, PointsmanError, Refused
from pointsman.rules.governance import EVERYTHING, Resume, scope_words
from pointsman.rules.limits import LIMITS
from pointsman.rules.text import shorten
from pointsman.service.people import PersonService
from pointsman.service.runtime import Runtime, store_file
from pointsman.service.view_types import GovernanceView

SCOPE = (
    option("--agent", metavar="NAME", help="Only this agent."),
    option("--tool", metavar="NAME", help="Only this tool."),
    option("--task", metavar="ID", help="Only this task."),
)


def _scope(named: dict[str, str | None]) -> str:
    scopes = [f"{kind}:{name}" for kind, name in named.items() if name is not None]
    if len(scopes) > 1 or "" in named.values():
        raise BadInput("Give one of --agent, --tool and --task, with a name; or none, for everything.")
    return scopes[0] if scopes else EVERYTHING


@command(SCOPE, SIGNS, ANYWHERE)
async def halt(session: Session, **named: str | None) -> int:
    """Stop writes at once: all, or one agent's, tool's or task's.

    It never asks. Reads go on, and nothing resumes by itself. A name that looks mistaken is halted
    too, but the exit status is 1.
    """
    scope = _scope(named)
    async with session.service() if session.server else _store_only(session.config) as service:
        governance = await service.governance()
        beside_store = None if service.remote else service.runtime.config.private_folder
        view = await service.halt(_entry(session, governance, scope, beside_store))
    lift = f"To lift it: {session.next_commands(view)[0]}"
    if view.get("mistaken"):
        session.report(view, [f"Recorded {view['id']}, but it may stop nothing.", lift])
        say([view["warning"] + _instead(session, scope, view["nearest"])], err=True)
        return REFUSED
    if "warning" in view:
        warn(f"{view['warning']} If one calls by exactly that name, it is stopped.")
    done = f"Halted {scope_words(scope)} ({view['id']}). A call already sent may still land."
    session.report(view, [done, lift])
    return 0


def _instead(session: Session, scope: str, nearest: str | None) -> str:
    if nearest is None:
        return f" To stop everything: {session.aimed('pointsman halt')}"
    again = f"pointsman halt --{scope.partition(':')[0]} {quoted(nearest)}"
    return f" Did you mean `{nearest}`? Then run: {session.aimed(again)}"


@asynccontextmanager
async def _store_only(config: Path | None) -> AsyncIterator[PersonService]:
    """A mistake elsewhere in the file must not keep a halt from working."""
    settings = load_store_only(config)
    if (path := store_file(settings)) and not path.exists():
        raise BadInput(f"There is no store at {path}, so nothing was halted. Check --config.")
    async with Runtime.open(settings, "inspects") as runtime:
        yield PersonService(runtime)


def _entry(session: Session, governance: GovernanceView, scope: str, beside_store: Path | None) -> Halted:
    """Signed if a key is at hand without a question. Whoever can write to the store could stop it anyway."""
    name, reason = session.as_name, shorten(session.reason, LIMITS.reason_characters)
    if name is not None and name not in governance["people"]:
        raise Refused(f"{name} is not an enrolled person, so nothing was halted. Halt without --as.")
    entry = Halted(scope=scope, by=name or f"{login()} (not signed in)", reason=reason)
    with suppress(PointsmanError):
        signatory = Signatory(governance, name, beside_store)
        signatory.refuse_agents()  # it halts all the same, unsigned
        if signatory.enrolled:
            entry.by = signatory.name
            key = Key.load(signatory.key_file or Path(), lambda: os.environ.get("POINTSMAN_PASSPHRASE", ""))
            if key.line in governance["people"][entry.by]["keys"]:
                entry.nonce = os.urandom(12).hex()
                entry.signature = b64(key.sign(entry.statement(governance["origin"])))
    return entry


@command(SCOPE, SIGNS, ANYWHERE)
async def resume(session: Session, **named: str | None) -> None:
    """Open a review to lift a halt, and cast your vote.

    It lifts the halts of exactly this scope.
    """
    scope = _scope(named)
    async with session.service() as service:
        in_force = (await service.governance())["halts"]
        halts = [each for each in in_force if each["scope"] == scope]
        others = list({h["scope"]: session.next_commands(h)[0] for h in in_force if h not in halts}.values())
        if not halts:
            tries = "".join(f" Try: {each}" for each in others[:3])
            raise Refused(f"No halt of {scope_words(scope)} is in force.{tries}")
        notes = [f"  {h['id']}  {h['requested']}  {h['by']}  {h['reason']}".rstrip() for h in halts]
        change = Resume(scope=scope, halts=tuple(each["index"] for each in halts))
        view = await make_change(session, service, change, notes)
    still = f" Other halts remain: {'; '.join(others)}" if others else ""
    report_change(session, view, f"Resumed. What was approved before the halt needs approving again.{still}")
