"""attest: a second party's word on the outcomes in a proof."""

import asyncio
import sys
from pathlib import Path

from click import argument

from pointsman.cli import typed
from pointsman.cli.commands.proof_files import TRUST, load_trust, read_into, stop_unless_verified
from pointsman.cli.options import ON_FILE, command, file_option
from pointsman.cli.output import REFUSED, say
from pointsman.cli.session import Session
from pointsman.cli.unlocking import unlocked
from pointsman.config.load import load_config
from pointsman.core.actions import ActionRecord
from pointsman.core.errors import BadInput
from pointsman.custody.auditor import Auditor, CannotTell
from pointsman.ledger.entries import Entry
from pointsman.ledger.fold import Subject
from pointsman.ledger.merkle import leaf_hash
from pointsman.ledger.proof import Line, Trust, encode_line, read_proof
from pointsman.upstreams.registry import make_upstream
from pointsman.verify.outcomes import outcome_of
from pointsman.verify.proofs import Verifier


@command(ON_FILE)
@argument("proof", type=typed.path)
@file_option("--key", "key_file", required=True, help="Your OpenSSH Ed25519 private key.")
@TRUST
async def attest(session: Session, proof: Path, key_file: Path, trust_file: Path | None) -> int:
    """Look up a proof's outcomes yourself, and sign what you find.

    It uses the upstreams in your own configuration, and writes the proof with your findings added.
    """
    trust, own, key = load_trust(trust_file), load_config(session.config), unlocked(key_file)
    name = _auditor_name(trust, key.line)
    if not proof.is_file():
        raise BadInput(f"{proof} is not a file. The proof is read twice, so save it first.")
    outcomes: dict[str, tuple[int, str | None]] = {}  # each subject's last, and the entry that gave it
    steps: dict[str, set[str]] = {}  # by task

    def observe(index: int, _entry: Entry, subject: Subject | None) -> None:
        if isinstance(subject, ActionRecord) and subject.call.plan:
            steps.setdefault(subject.call.task, set()).add(subject.id)
        if subject and (outcome := outcome_of(subject)) != outcomes.get(subject.id, (0, None))[1]:
            outcomes[subject.id] = index, outcome

    trust.require = []  # it may well demand what is being added now
    with Verifier(trust, observer=observe) as verifier:
        stop_unless_verified(read_into(verifier, proof))
        auditor = Auditor(name, key, own.policy, verifier.case)
        settled = {index: subject for subject, (index, outcome) in outcomes.items() if outcome}
        upstreams = [
            make_upstream(each, own.upstream(each), own.folder, auditor.offer, sys.stderr)
            for each in own.spec.upstreams
        ]
        try:
            for upstream in upstreams:
                await upstream.start()
            return 0 if await _copy_with_findings(proof, verifier, auditor, settled, steps) else REFUSED
        finally:
            await asyncio.gather(*(upstream.close() for upstream in upstreams))


def _auditor_name(trust: Trust, public: str) -> str:
    for name, keys in trust.auditors.items():
        if public in (" ".join(key.split()[:2]) for key in keys):  # without its comment
            return name
    raise BadInput(f'This key is not in the trust file. Add "auditors": {{"NAME": ["{public}"]}} to it.')


async def _copy_with_findings(
    proof: Path, verifier: Verifier, auditor: Auditor, settled: dict[int, str], steps: dict[str, set[str]]
) -> bool:
    """Returns whether the auditor agreed with every outcome that it could look up."""
    write, agreed = sys.stdout.buffer.write, True
    with proof.open("rb") as file:
        header, lines = read_proof(file)
        write(encode_line(header))
        for line in lines:
            write(encode_line(line))
            if not (
                line.entry and line.index and (subject := verifier.case.subject(settled.get(line.index, "")))
            ):
                continue
            actions = list(filter(None, map(verifier.case.action, sorted(steps.get(subject.id, ())))))
            leaf = leaf_hash(line.entry.encode())
            try:
                finding, remark = await auditor.attest(subject, line.index, leaf, actions)
            except CannotTell as error:
                words = f"not signed: {error}."
            else:
                write(encode_line(Line(attestation=finding)))
                words, agreed = "agreed" if finding.agrees else "CONTRADICTED", agreed and finding.agrees
                words += f" ({remark})" if remark else ""
            say([f"{subject.id}  {outcome_of(subject)}  {words}"], err=True)
    return agreed
