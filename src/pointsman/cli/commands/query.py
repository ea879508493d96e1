"""query: an auditor's question, put to a proof of the whole ledger."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from click import argument, option

from pointsman.cli import typed
from pointsman.cli.commands import proof_files
from pointsman.cli.commands.proof_files import VERIFIES, load_checkpoints, load_trust, read_into
from pointsman.cli.options import CSV, command, flag
from pointsman.cli.output import REFUSED, View, say, table, write_csv, write_json
from pointsman.cli.session import Session
from pointsman.core.errors import Refused
from pointsman.core.policy import matches
from pointsman.core.text import shorten, suggestion, timestamp, visible_json
from pointsman.verify.checks import Report
from pointsman.verify.proofs import Verifier
from pointsman.verify.query import COLUMNS, Query, Question


@command(VERIFIES)
@argument("proof", type=typed.path)
@option("--tool", "tools", metavar="GLOB", multiple=True, help="Only these tools' calls. May be repeated.")
@option("--since", type=typed.moment, metavar="TIME", help="Such as 90d, or 2031-01-01.")
@option("--until", type=typed.moment, metavar="TIME", help="Up to, and not including.")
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
        proof_files.stop_unless_verified(report)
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
