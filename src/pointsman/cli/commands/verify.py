"""verify. Checking a proof imports neither the store nor the engine."""

import io
from pathlib import Path

from click import argument

from pointsman.cli import typed
from pointsman.cli.commands import proof_files
from pointsman.cli.commands.proof_files import VERIFIES, load_checkpoints, load_trust, read_into
from pointsman.cli.options import ON_STORE, command
from pointsman.cli.output import REFUSED
from pointsman.cli.session import Session
from pointsman.evidence.bundle import is_bundle, read_bundle
from pointsman.ledger.note import Checkpoint
from pointsman.ledger.proof import Trust
from pointsman.verify.checks import Check, Report
from pointsman.verify.proofs import Verifier

_ENTRIES_WORTH_A_BAR = 10_000


@command(VERIFIES, ON_STORE)
@argument("proof", required=False, type=typed.path)
async def verify(
    session: Session,
    proof: Path | None,
    trust_file: Path | None,
    outside: tuple[Path, ...],
    require: tuple[str, ...],
) -> int:
    """Check a proof offline, or check the live store.

    PROOF is a proof's file, an evidence bundle, or - for standard input. It needs no store or configuration.
    """
    earlier = load_checkpoints(outside)
    if proof is None:
        report = await _of_store(
            session, load_trust(trust_file) if trust_file else None, earlier, list(require)
        )
    else:
        with Verifier(load_trust(trust_file), earlier, list(require)) as verifier:
            bundled = proof.is_file() and is_bundle(proof)
            report = _of_bundle(verifier, proof) if bundled else read_into(verifier, proof)
    session.report(report.as_json(), proof_files.report_lines(report))
    return 0 if report.ok else REFUSED


def _of_bundle(verifier: Verifier, path: Path) -> Report:
    bundle = read_bundle(path)
    verifier.read(io.BytesIO(bundle.proof))
    verifier.findings.applies(Check.EVIDENCE)
    for problem in bundle.problems:
        verifier.findings.fail(Check.EVIDENCE, problem)
    return verifier.report()


async def _of_store(
    session: Session, trust: Trust | None, earlier: list[Checkpoint], require: list[str]
) -> Report:
    from pointsman.engine.proofs.live_store import verify_store

    async with session.desk("inspects") as desk:
        store, outside = desk.site.store, desk.site.engine.checkpoints.outside
        if outside and (remembered := outside.recall()):
            earlier = [*earlier, remembered]
        with proof_files.progress(store.size, store.size > _ENTRIES_WORTH_A_BAR) as advance:
            return await verify_store(store, trust, earlier, require, advance)
