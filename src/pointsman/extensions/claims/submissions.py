"""Finding the claims among the files that are submitted to a stop, and checking them."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from pointsman.extensions.claims.claims import Read, check_claims
from pointsman.rules.errors import BadInput


def check_submission(
    paths: Sequence[Path], sources: Path | None, read: Read
) -> tuple[dict[Path, str], list[str] | None]:
    """The SHA-256 of each file that the check read; and what is wrong, if there are claims."""
    digests: dict[Path, str] = {}
    failures = None
    named = [path for path in paths if fnmatch(path.name.lower(), "claims*.json")]
    sources = sources or next((path for path in paths if fnmatch(path.name.lower(), "sources*.json")), None)
    others = [path for path in paths if sources and path != sources and path.suffix == ".json"]
    for claims in named or others[:1]:
        report = check_claims(claims, sources or claims.with_name("sources.json"), read)
        digests |= report.files
        failures = [*(failures or ()), *map(str, report.failures)]
    if sources and failures is None:
        raise BadInput("Sources go with claims. Submit the claims' .json file too.")
    return digests, failures
