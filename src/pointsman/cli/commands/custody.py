"""erase, rotate-key and jwks."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from click import argument, option

from pointsman.cli.options import ON_FILE, ON_STORE, SIGNS, command
from pointsman.cli.output import write_json
from pointsman.cli.session import Session
from pointsman.cli.signing import Signatory, make_change, report_change
from pointsman.cli.typed import moment
from pointsman.core.actions import ActionRecord
from pointsman.core.changes import RotateKey
from pointsman.core.errors import BadInput, Refused
from pointsman.core.limits import LIMITS
from pointsman.core.text import shorten
from pointsman.custody.keyring import outside_signer
from pointsman.custody.local import LogKeys
from pointsman.engine.proofs import erasure
from pointsman.ledger.note import VerifierKey
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_MOST_SHOWN = 20
_END_OF_TIME = 2**62


@command(SIGNS, ON_STORE)
@argument("ids", metavar="[ID]...", nargs=-1)
@option("--resource", metavar="GLOB", help="All that was settled on these resources.")
@option("--before", type=moment, metavar="TIME", help="All that was settled before then, such as 90d.")
async def erase(session: Session, ids: tuple[str, ...], resource: str | None, before: int | None) -> None:
    """Erase the stored values of actions and tasks, for good.

    The ledger and its proofs still verify.
    """
    if bool(ids) == (bool(resource) or before is not None):
        raise BadInput("Give IDs, or else --resource, --before or both.")
    async with session.desk() as desk:
        store, signatory = desk.site.store, await Signatory.at(session, desk)
        named = ids or await _settled(store, resource, _END_OF_TIME if before is None else before)
        chosen = await store.read(lambda tx: _with_copies(tx, named)) if ids or resource else list(named)
        if chosen:
            more = f" and {len(chosen) - _MOST_SHOWN:,} more" if len(chosen) > _MOST_SHOWN else ""
            lines = [
                f"Erase the values of {', '.join(chosen[:_MOST_SHOWN])}{more}",
                "  An action cannot be undone once its values are erased.",
            ]
            session.confirm(lines, f"Erase them as {signatory.name}?")
            signatory.key()
            why = shorten(
                f"{signatory.name} asked for it. {session.reason}".strip(), LIMITS.reason_characters
            )
            chosen = await store.write(lambda tx: erasure.erase(tx, chosen, why))
            await store.purge_erased()
    session.report(
        {"erased": chosen}, [f"Erased: {len(chosen):,}." if chosen else "There is nothing to erase."]
    )


async def _settled(store: Store, resource: str | None, before: int) -> list[str]:
    def wanted(subject: erasure.Erasable) -> bool:
        own = subject.call.resource if isinstance(subject, ActionRecord) else ""
        return not resource or (bool(own) and (own == resource or fnmatchcase(own, resource)))

    return [each async for batch in erasure.erasable(store, wanted, before) for each in batch]


def _with_copies(tx: Transaction, ids: Iterable[str]) -> list[str]:
    subjects = {s.id: s for each in ids for s in erasure.with_what_repeats_it(tx, tx.subject(each))}
    for subject in subjects.values():
        if problem := erasure.obstacle(tx, subject):
            raise Refused(f"{problem} Nothing was erased.")
    return [each.id for each in subjects.values() if not getattr(each, "erased", False)]


@command(SIGNS, ON_STORE)
async def rotate_key(session: Session) -> None:
    """Replace the key that signs the ledger.

    Proofs that the old one signed stay good.
    """
    async with session.desk() as desk:
        settings, origin = desk.site.config, desk.site.store.governance.origin
        if outside := outside_signer(settings, "log"):
            public, note = str(VerifierKey(origin, outside.public)), "  It is the key under `keys.log`."
        else:
            public, path = LogKeys(settings.private_folder).make(origin)
            note = f"  Copy {path} to every other host that runs a gateway."
        view = await make_change(session, desk, RotateKey(log_key=public), [note])
    report_change(
        session, view, "The key is replaced. Give auditors and witnesses the new `pointsman trust`."
    )


@command(ON_FILE)
async def jwks(session: Session) -> None:
    """Write the public key with which a service checks passports."""
    async with session.desk() as desk:
        write_json(desk.site.keys.passport_signer().jwks())
