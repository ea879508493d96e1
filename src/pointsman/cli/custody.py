"""erase and rotate-key."""

from fnmatch import fnmatchcase
from typing import Annotated

from typer import Argument, Option

from pointsman.cli.moments import moment
from pointsman.cli.options import As, ConfigFile, Json, Reason, Yes
from pointsman.cli.session import command, open_desk, report
from pointsman.cli.signing import Signatory, confirm, make_change, report_change
from pointsman.core.actions import ActionRecord
from pointsman.core.changes import RotateKey
from pointsman.core.errors import BadInput, Refused
from pointsman.core.limits import LIMITS
from pointsman.core.text import shorten
from pointsman.custody.local import LogKeys
from pointsman.engine.proofs import erasure
from pointsman.ledger.note import VerifierKey
from pointsman.site import outside_signer
from pointsman.store.transaction import Transaction

_SHOWN = 20
_END_OF_TIME = 2**62


@command
async def erase(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Actions and tasks.")] = None,
    resource: Annotated[str | None, Option("--resource", metavar="GLOB", help="All settled on it.")] = None,
    before: Annotated[str | None, Option("--before", metavar="TIME", help="All settled before then.")] = None,
    as_name: As = None,
    reason: Reason = "",
    yes: Yes = False,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Erase stored arguments and results for good. The ledger and its proofs still verify."""
    if bool(ids) == bool(resource or before):
        raise BadInput("Give IDs, or else --resource, --before or both.")
    cutoff = moment(before)

    def wanted(subject: erasure.Erasable) -> bool:
        own = subject.call.resource if isinstance(subject, ActionRecord) else ""
        return not resource or (bool(own) and (own == resource or fnmatchcase(own, resource)))

    def widened(tx: Transaction) -> list[str]:
        subjects = {s.id: s for each in chosen for s in erasure.with_what_repeats_it(tx, tx.subject(each))}
        for problem in filter(None, (erasure.obstacle(tx, subject) for subject in subjects.values())):
            raise Refused(f"{problem} Nothing was erased.")
        return [each.id for each in subjects.values() if not getattr(each, "erased", False)]

    async with open_desk(config) as desk:
        store, signatory = desk.site.store, Signatory(await desk.governance(), as_name)
        found = erasure.erasable(store, wanted, _END_OF_TIME if cutoff is None else cutoff)
        chosen = ids or [each async for batch in found for each in batch]
        chosen = await store.read(widened) if ids or resource else chosen
        if chosen:
            more = f" and {len(chosen) - _SHOWN:,} more" * (len(chosen) > _SHOWN)
            lines = [
                f"Erase the values of {', '.join(chosen[:_SHOWN])}{more}",
                "  An action cannot be undone once its values are erased.",
            ]
            confirm(lines, f"Erase them as {signatory.name}?", yes, as_json)
            signatory.key()
            why = shorten(f"{signatory.name} asked for it. {reason}".strip(), LIMITS.reason_characters)
            chosen = await store.write(lambda tx: erasure.erase(tx, chosen, why))
            await store.purge_erased()
    report(
        as_json, {"erased": chosen}, [f"Erased: {len(chosen):,}." if chosen else "There is nothing to erase."]
    )


@command
async def rotate_key(
    as_name: As = None,
    reason: Reason = "",
    yes: Yes = False,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Replace the key that signs the ledger. Proofs that the old one signed stay good."""
    async with open_desk(config) as desk:
        settings, origin = desk.site.config, desk.site.store.governance.origin
        if outside := outside_signer(settings, "log"):
            public, notes = str(VerifierKey(origin, outside.public)), ["  It is the key under `keys.log`."]
        else:
            public, path = LogKeys(settings.private_folder).make(origin)
            notes = [f"  Copy {path} to every other host that runs a gateway."]
        view = await make_change(desk, RotateKey(log_key=public), as_name, reason, yes, as_json, notes)
    report_change(
        view, as_json, "The key is replaced. Give auditors and witnesses the new `pointsman trust`."
    )
