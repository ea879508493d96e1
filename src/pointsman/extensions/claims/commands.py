"""evidence check."""

from pathlib import Path

from click import argument

from pointsman.cli import output
from pointsman.cli.commands.tasks import SOURCES
from pointsman.cli.options import command
from pointsman.cli.output import REFUSED
from pointsman.cli.session import Session
from pointsman.extensions.claims.claims import check_claims
from pointsman.service.submissions import read_file


@command()
@argument("claims", type=output.path)
@SOURCES
def check(session: Session, claims: Path, sources: Path | None) -> int:
    """Check claims against their sources, hashes and files."""
    failures, counts, _ = check_claims(claims, sources or claims.parent / "sources.json", read_file)
    compared = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
    summary = f"Failed, in {len(failures)} place{'s' * (len(failures) > 1)}." if failures else "Passed."
    session.report(
        {"passed": not failures, "failures": [each._asdict() for each in failures], "compared": counts},
        [*map(str, failures), f"{summary} Compared {compared}."],
    )
    return REFUSED if failures else 0
