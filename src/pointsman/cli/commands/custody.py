"""erase, rotate-key and jwks."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from click import argument, option

from pointsman.cli.options import ON_FILE, ON_STORE, SIGNS, command, flag
from pointsman.cli.output import write_json
from pointsman.cli.session import Session
from pointsman.cli.signing import make_change, report_change
from pointsman.cli.typed import moment
from pointsman.core.actions import ActionRecord
from pointsman.core.changes import Erase, Retain, RotateKey
from pointsman.core.erasing import Erasable
from pointsman.core.errors import BadInput, Refused
from pointsman.core.text import millis
from pointsman.custody.keyring import outside_signer
from pointsman.custody.local import LogKeys
from pointsman.desk import Desk
from pointsman.engine.proofs import erasure
from pointsman.ledger.note import VerifierKey
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_END_OF_TIME = 2**62


@command(SIGNS, ON_STORE)
@argument("ids", metavar="[ID]...", nargs=-1)
@option("--resource", metavar="GLOB", help="All that was settled on these resources.")
@option("--before", type=moment, metavar="TIME", help="All that was settled before then, such as 90d.")
@flag("--by-age", help="Let gateways erase by the file's `ledger.erase_after` from now on.")
async def erase(
    session: Session, ids: tuple[str, ...], resource: str | None, before: int | None, by_age: bool
) -> None:
    """Open a review to erase the stored values of actions and tasks, and cast your vote.

    They are gone for good once it passes. The ledger and its proofs still verify.
    """
    if bool(ids) + (bool(resource) or before is not None) + by_age != 1:
        raise BadInput("Give IDs; or --resource, --before or both; or --by-age.")
    async with session.desk() as desk:
        if by_age:
            await _retain(session, desk)
            return
        store = desk.site.store
        now = await store.read(lambda tx: tx.now)
        named = ids or await _settled(store, resource, _END_OF_TIME if before is None else before)
        chosen = await store.read(lambda tx: _with_copies(tx, named)) if ids or resource else list(named)
        if not chosen:
            session.report({"erased": []}, ["There is nothing to erase."])
            return
        # Every proof holds every change, so a long list of IDs is left out where a time says the same.
        by_time = before is not None and before <= now and not resource
        change = Erase(settled_before=before or 0) if by_time else Erase(subjects=tuple(chosen))
        notes = [f"  That is {len(chosen):,} in all. An action cannot be undone once its values are erased."]
        view = await make_change(session, desk, change, notes)
    erased = chosen if view["state"] == "enacted" else []
    report_change(session, view | {"erased": erased}, f"Erased: {len(erased):,}.")


async def _retain(session: Session, desk: Desk) -> None:
    if not (age := desk.site.config.spec.ledger.erase_after):
        raise BadInput("The file has no `ledger.erase_after`. Set it first, to an age such as 90d.")
    view = await make_change(session, desk, Retain(age=millis(age)))
    report_change(session, view, f"Gateways now erase values after {age}.")


async def _settled(store: Store, resource: str | None, before: int) -> list[str]:
    def wanted(subject: Erasable) -> bool:
        own = subject.call.resource if isinstance(subject, ActionRecord) else ""
        return not resource or (bool(own) and (own == resource or fnmatchcase(own, resource)))

    return [each async for batch in erasure.erasable(store, wanted, before) for each in batch]


def _with_copies(tx: Transaction, ids: Iterable[str]) -> list[str]:
    subjects = {s.id: s for each in ids for s in erasure.with_what_repeats_it(tx, tx.subject(each))}
    if problem := erasure.first_obstacle(tx, subjects):
        raise Refused(problem)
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
