"""verify, query and attest. Checking a proof imports neither the store nor the engine."""

import asyncio
import io
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from click import argument, option, progressbar

from pointsman.audit.attest import Auditor, CannotTell
from pointsman.cli import output
from pointsman.cli.options import CSV, ON_FILE, ON_STORE, command, file_option, flag
from pointsman.cli.output import REFUSED, View, say, table, write_csv, write_json
from pointsman.cli.session import Session
from pointsman.cli.signing import unlocked
from pointsman.config.load import load_config
from pointsman.extensions.cases.bundle import is_bundle, read_bundle
from pointsman.ledger.entries import Entry
from pointsman.ledger.fold import Subject
from pointsman.ledger.merkle import leaf_hash
from pointsman.ledger.note import LONGEST_NOTE, Checkpoint
from pointsman.ledger.proof import Line, Trust, encode_line, read_proof, read_trust
from pointsman.rules.actions import ActionRecord
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.policy import matches
from pointsman.rules.text import shorten, suggestion, timestamp, visible_json
from pointsman.upstreams.registry import make_upstream
from pointsman.verify.checks import Check, Report
from pointsman.verify.outcomes import outcome_of
from pointsman.verify.proofs import Verifier
from pointsman.verify.query import COLUMNS, Query, Question

TRUST = file_option("--trust", "trust_file", help="From `pointsman trust`, obtained apart from the proof.")
OUTSIDE = file_option(
    "--checkpoint", "outside", multiple=True, help="An earlier one, or a folder of them. May be repeated."
)
_LARGEST_TRUST = 16 * 2**20
_WORTH_A_BAR = 4 * 2**20
_SCOPES = {"ledger": "The whole ledger", "excerpt": "An excerpt of", "receipt": "A receipt from"}
_WORDS = {"passed": "passed", "failed": "FAILED", "not_established": "not established"}
_ENTRIES_WORTH_A_BAR = 10_000
VERIFIES = (
    TRUST,
    OUTSIDE,
    option(
        "--require", metavar="CHECK", multiple=True, help="Fail unless it passes: a name, a number or all."
    ),
)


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


@command(VERIFIES, ON_STORE)
@argument("proof", required=False, type=output.path)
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
    session.report(report.as_json(), report_lines(report))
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
    from pointsman.audit.live_store import verify_store

    async with session.service("inspects") as service:
        store, outside = service.runtime.store, service.runtime.engine.checkpoints.outside
        if outside and (remembered := outside.recall()):
            earlier = [*earlier, remembered]
        with progress(store.size, store.size > _ENTRIES_WORTH_A_BAR) as advance:
            return await verify_store(store, trust, earlier, require, advance)


@command(VERIFIES)
@argument("proof", type=output.path)
@option("--tool", "tools", metavar="GLOB", multiple=True, help="Only these tools' calls. May be repeated.")
@option("--since", type=output.moment, metavar="TIME", help="Such as 90d, or 2031-01-01.")
@option("--until", type=output.moment, metavar="TIME", help="Up to, and not including.")
@option("--where", metavar="CEL", help="Such as 'args.amount > 500'.")
@flag("--unsent", help="Also list what was never dispatched.")
@CSV
def query(
    session: Session,
    proof: Path,
    trust_file: Path | None,
    tools: tuple[str, ...],
    outside: tuple[Path, ...],
    require: tuple[str, ...],
    as_csv: bool,
    **filters: Any,
) -> int:
    """List every matching action in a proof, with its approvers.

    PROOF is from `pointsman proof --all`, and is verified first. With --json, each line is one action.
    """
    session.refuse_both_formats(as_csv)
    with Verifier(load_trust(trust_file), load_checkpoints(outside), ["complete", *require]) as verifier:
        asked = Query(Question(tools=list(tools), **filters), verifier.case)
        verifier.observer = asked.observe
        if (report := read_into(verifier, proof)).scope != "ledger":
            raise Refused(
                "A query needs the whole ledger, and this is a part. Ask for `pointsman proof --all`."
            )
        stop_unless_verified(report)
        counts: Counter[str] = Counter()
        _write(_counted(asked.rows(), counts), as_csv, session.as_json)
    say(_notes(asked, report, tools, counts), err=True)
    return REFUSED if counts["undecided"] else 0


def _counted(rows: Iterable[View], counts: Counter[str]) -> Iterator[View]:
    for row in rows:
        counts["undecided" if row["undecided"] else "found"] += 1
        yield row


def _cells(row: View) -> list[str]:
    return list((row | {"args": "" if row["args"] is None else visible_json(row["args"])}).values())


def _write(rows: Iterable[View], as_csv: bool, as_json: bool) -> None:
    if as_json:
        for row in rows:
            write_json(row, indent=None)
    elif as_csv:
        write_csv(COLUMNS)
        for row in rows:
            write_csv(_cells(row))
    else:
        columns = zip(COLUMNS, *([shorten(cell, 200) for cell in _cells(row)] for row in rows), strict=True)
        say(table(list(zip(*(column for column in columns if any(column[1:])), strict=True))))
    sys.stdout.flush()


def _notes(asked: Query, report: Report, tools: Iterable[str], counts: Counter[str]) -> Iterator[str]:
    extent = f"{report.size:,} entries, up to {timestamp(asked.ends)}"
    yield f"{counts['found']:,} found in {report.origin}: {extent}."
    for name in tools:
        if not any(matches(name, tool) for tool in asked.tools):
            yield f"No action has the tool `{name}`. {suggestion(name, {tool.name for tool in asked.tools})}"
    if asked.rests_on_copies:
        yield "Some arguments are withheld; the copies that their entries show were used."
    if report.status("history") != "passed" and report.status("witnesses") != "passed":
        yield "No outside checkpoint or witness was given, so a rewritten ledger would not show."
    if counts["undecided"]:
        yield f"INCOMPLETE: {counts['undecided']:,} more could not be decided. The last column says why."
    else:
        yield "The ledger verifies and is complete, so no matching action is left out."


@command(ON_FILE)
@argument("proof", type=output.path)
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
