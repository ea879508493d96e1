"""Checks 1 to 5: that the entries are the ones in a signed log, and that the log has one history."""

from collections.abc import Sequence

from pointsman.ledger import merkle
from pointsman.ledger.note import Checkpoint, unb64
from pointsman.ledger.proof import Trust
from pointsman.rules.errors import BadInput
from pointsman.rules.governance import Governance
from pointsman.verify.checks import Check, Findings


class Log:
    def __init__(
        self, checkpoint: Checkpoint, trust: Trust, outside: Sequence[Checkpoint], findings: Findings
    ) -> None:
        self._checkpoint, self._trust, self._outside, self._findings = checkpoint, trust, outside, findings
        self._frontier = merkle.Frontier()
        # The root that the shown entries give the ledger at each size of which there is a checkpoint.
        self._roots: dict[int, bytes | None] = {each.size: None for each in (checkpoint, *outside)}
        # The subtrees from which the outside checkpoints' roots follow, and those of them that paths show.
        self._peaks = {span for each in outside for span in merkle.peaks(each.size)}
        self._subtrees: dict[tuple[int, int], bytes] = {}
        self._paths: dict[int, list[bytes]] = {}

    def add_next(self, leaf: bytes) -> None:
        """The next entry of a whole ledger."""
        frontier = self._frontier
        frontier.add(leaf)
        if frontier.size in self._roots:
            self._roots[frontier.size] = frontier.root()

    def add_with_path(self, index: int, leaf: bytes, path: list[str] | None) -> None:
        size, root, hashes = self._checkpoint.size, self._checkpoint.root, _hashes(path)
        if not merkle.includes(root, size, index, leaf, hashes):
            self._findings.fail(Check.INCLUSION, f"K{index} is not the entry that the checkpoint covers.")
        elif self._peaks:
            shown = merkle.subtrees_shown(index, size, leaf, hashes)
            self._subtrees |= {span: node for span, node in shown if span in self._peaks}

    def add_consistency(self, old_size: int, path: list[str]) -> None:
        if old_size in self._roots:
            self._paths[old_size] = _hashes(path)

    def conclude(self, governance: Governance | None, whole: bool, unsigned_tail: bool) -> None:
        checkpoint, findings, count = self._checkpoint, self._findings, self._frontier.size
        if unsigned_tail and not checkpoint.note:
            for check in (Check.CHECKPOINT, Check.INCLUSION):
                findings.doubt(check, "The store has no checkpoint. `pointsman checkpoint` signs one.")
        elif problem := self._unsigned(checkpoint, governance):
            findings.fail(Check.CHECKPOINT, f"It {problem}.")
        if not whole:
            findings.doubt(Check.COMPLETE, "This is not the whole ledger, which `proof --all` gives.")
        elif count < checkpoint.size or (count > checkpoint.size and not unsigned_tail):
            for check in (Check.INCLUSION, Check.COMPLETE):
                findings.fail(check, f"There are {count:,} entries, but {checkpoint.size:,} were signed.")
        elif checkpoint.note and self._roots[checkpoint.size] != checkpoint.root:
            findings.fail(Check.INCLUSION, "The entries do not give the signed root: one was altered.")
        if findings.has_failed(Check.INCLUSION):
            findings.doubt(Check.COMPLETE, "These are not the entries that were signed.")
        if not self._outside:
            findings.doubt(Check.HISTORY, "No earlier checkpoint was given with --checkpoint.")
        for earlier in self._outside:
            self._check_history(earlier, max(count, checkpoint.size))
        self._check_witnesses()

    def _unsigned(self, checkpoint: Checkpoint, governance: Governance | None = None) -> str | None:
        """A key is judged by the size that it signs, so a proof stays good when its key is retired."""
        try:
            keys = [key for key in self._trust.log_keys() if key.name == checkpoint.origin]
        except BadInput as error:  # only a live store's own keys come unchecked
            return f"cannot be checked, because {error}"
        if not keys:
            return f"is of the ledger {checkpoint.origin}, which the trust file does not name"
        if not (signers := [str(key) for key in keys if checkpoint.signed_by([key])]):
            return "is not signed by a key in the trust file. If the key was rotated, get the new trust file"
        if not (signers := [k for k in signers if self._trust.good_at(k, checkpoint.size)]):
            return "is signed by a key that was retired before the ledger had that size"
        if governance and governance.origin and governance.log_key_at(checkpoint.size) not in signers:
            return "is not signed by the key that the ledger itself names at that size"
        if governance and governance.origin not in ("", checkpoint.origin):
            return f"is of {checkpoint.origin}, but the entries are of {governance.origin}"
        return None

    def _check_history(self, earlier: Checkpoint, size: int) -> None:
        checkpoint, findings = self._checkpoint, self._findings
        which = f"The outside checkpoint of size {earlier.size:,}"
        if earlier.origin != checkpoint.origin:
            findings.fail(Check.HISTORY, f"{which} is of another ledger, {earlier.origin}.")
        elif problem := self._unsigned(earlier):
            findings.fail(Check.HISTORY, f"{which} {problem}.")
        elif earlier.size > size:
            why = "the ledger was rolled back, or this proof is older than that checkpoint"
            findings.fail(Check.HISTORY, f"{which} is larger than this ledger of {size:,}: {why}.")
        elif (extends := self._extends(earlier)) is None:
            advice = "Ask for one made with `proof ID --checkpoint FILE`."
            findings.doubt(Check.HISTORY, f"The proof has no path from size {earlier.size:,}. {advice}")
        elif not extends:
            findings.fail(Check.HISTORY, f"{which} shows other entries: the history was rewritten.")

    def _extends(self, earlier: Checkpoint) -> bool | None:
        size, root = self._checkpoint.size, self._checkpoint.root
        if known := (root if earlier.size == size else self._roots[earlier.size]):
            return known == earlier.root
        if all(span in self._subtrees for span in merkle.peaks(earlier.size)):
            return merkle.Frontier(earlier.size, lambda *span: self._subtrees[span]).root() == earlier.root
        path = self._paths.get(earlier.size)
        return None if path is None else merkle.extends(root, size, earlier.root, earlier.size, path)

    def _check_witnesses(self) -> None:
        keys = self._trust.witness_keys()
        absent = [key.name for key in keys if not self._checkpoint.signed_by([key])]
        needed, present = self._trust.quorum or len(keys), len(keys) - len(absent)
        if not keys:
            self._findings.doubt(Check.WITNESSES, "The trust file names no witness.")
        elif present < needed:
            told = f"It has {present} of the {needed} cosignatures needed, and none from {', '.join(absent)}."
            self._findings.fail(Check.WITNESSES, told)


def _hashes(path: list[str] | None) -> list[bytes]:
    """A path that is missing or malformed becomes one that leads nowhere."""
    try:
        return [b""] if path is None else list(map(unb64, path))
    except BadInput:
        return [b""]
