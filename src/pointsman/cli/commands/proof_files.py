"""Reading what an auditor was given, and saying what was found. Nothing here needs a store."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from click import option, progressbar

from pointsman.cli.options import file_option
from pointsman.cli.output import REFUSED, View, say
from pointsman.core.errors import BadInput
from pointsman.core.text import shorten, visible_json
from pointsman.ledger.note import LONGEST_NOTE, Checkpoint
from pointsman.ledger.proof import Trust, read_trust
from pointsman.verify.checks import Report
from pointsman.verify.proofs import Verifier

TRUST = file_option("--trust", "trust_file", help="From `pointsman trust`, obtained apart from the proof.")
OUTSIDE = file_option(
    "--checkpoint", "outside", multiple=True, help="An earlier one, or a folder of them. May be repeated."
)
VERIFIES = (
    TRUST,
    OUTSIDE,
    option(
        "--require", metavar="CHECK", multiple=True, help="Fail unless it passes: a name, a number or all."
    ),
)
_LARGEST_TRUST = 16 * 2**20
_WORTH_A_BAR = 4 * 2**20
_SCOPES = {"ledger": "The whole ledger", "excerpt": "An excerpt of", "receipt": "A receipt from"}
_WORDS = {"passed": "passed", "failed": "FAILED", "not_established": "not established"}


def _text(path: Path, most: int) -> str:
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise BadInput(f"{path} is over the limit of {most >> 10:,} KiB for such a file. Check the path.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def load_trust(path: Path | None) -> Trust:
    if path is None:
        raise BadInput("A proof is checked against a trust file. Name one with --trust FILE.")
    return read_trust(_text(path, _LARGEST_TRUST))


def load_checkpoints(paths: Iterable[Path]) -> list[Checkpoint]:
    checkpoints = []
    for given in paths:
        files = sorted(given.rglob("*.checkpoint")) if given.is_dir() else [given]
        if not files:
            raise BadInput(f"{given} holds no file whose name ends in .checkpoint. Check the path.")
        for path in files:
            text = _text(path, LONGEST_NOTE)
            try:
                checkpoints.append(Checkpoint.parse(text.strip() + "\n"))
            except BadInput as error:
                raise BadInput(f"{path}: {error}. `pointsman checkpoint` writes one.") from None
    return checkpoints


@contextmanager
def progress(length: int, worth_it: bool) -> Iterator[Callable[[int], None]]:
    hidden = not (worth_it and sys.stderr.isatty())
    with progressbar(length=length, label="Verifying", file=sys.stderr, hidden=hidden) as bar:
        yield bar.update


class _Counted(io.RawIOBase):
    def __init__(self, file: io.FileIO, advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._advance(count := self._file.readinto(buffer) or 0)
        return count


def read_into(verifier: Verifier, path: Path) -> Report:
    """`-` is standard input. A long file gets a progress bar."""
    if str(path) == "-":
        verifier.read(sys.stdin.buffer)
    else:
        size = path.stat().st_size
        with io.FileIO(path) as file, progress(size, size > _WORTH_A_BAR) as advance:
            verifier.read(io.BufferedReader(_Counted(file, advance), 2**20))
    return verifier.report()


def stop_unless_verified(report: Report) -> None:
    if not report.ok:
        say(report_lines(report), err=True)
        sys.exit(REFUSED)


def _subject_lines(subject: View) -> Iterator[str]:
    what = subject.get("title") or subject.get("tool") or "a change"
    by = f" by {subject['agent']}" if subject.get("agent") else ""
    yield f"{subject['id']}: {what}{by}, {subject['state']}" + " and undone" * subject.get("undone", False)
    if subject.get("verdict") and not subject["checked"]:
        yield "  Nothing was checked: its verdict rests on its steps' outcomes."
    if "args" in subject:
        yield f"  arguments: {shorten(visible_json(subject['args']), 400)}"
    for each in subject.get("handoffs", ()):
        cites = ", citing " * bool(each["cites"]) + ", ".join(f"K{index}" for index in each["cites"])
        yield f"  K{each['index']}: {each['agent']} hands {each['kind']} to {each['to']}{cites}"
    for vote in subject.get("votes", ()):
        how = "signed" if vote["signed"] else "attested by the gateway"
        yield f"  {vote['verdict']}: {vote['person']} as {vote['role']}, {how}"


def report_lines(report: Report) -> Iterator[str]:
    size = f"{report.entries:,} entries, under a checkpoint of {report.size:,}"
    yield f"{_SCOPES[report.scope]} {report.origin}: {size}."
    if report.subject and report.ok:
        yield from _subject_lines(report.subject)
    yield ""
    for check in report.checks:
        status = "REQUIRED" if check.fails and check.status != "failed" else _WORDS[check.status]
        first, *more = check.findings or [check.claim]
        yield f"{check.number:>2} {check.name:<11} {status:<16} {first}"
        yield from (f"{'':<32}{finding}" for finding in more)
    failed = [f"check {check.number} ({check.name})" for check in report.checks if check.fails]
    passed = sum(check.status == "passed" for check in report.checks)
    yield ""
    if failed:
        yield f"NOT VERIFIED. Failed: {', '.join(failed)}."
    else:
        yield f"Verified: {passed} checks passed, none failed, {len(report.checks) - passed} not established."
