"""evidence check, add, read and bundle."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pointsman.cli.casework import open_case
from pointsman.cli.options import As, ConfigFile, Id, Json
from pointsman.cli.reviewing import json_option
from pointsman.cli.session import REFUSED, command, open_desk, report
from pointsman.core.canonical import sha256
from pointsman.core.errors import BadInput
from pointsman.engine.proofs.bundle import make_bundle
from pointsman.evidence.claims import check_claims
from pointsman.evidence.locker import read_file

Sources = Annotated[
    Path | None, Option("--sources", metavar="FILE", help="Default: sources.json beside the claims.")
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="By which a policy may ask for it.")]


def check(
    claims: Annotated[Path, Argument(metavar="CLAIMS")], sources: Sources = None, as_json: Json = False
) -> None:
    """Check claims against their sources, hashes and the files that they point into."""
    failures, counts, _ = check_claims(claims, sources or claims.parent / "sources.json", read_file)
    compared = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
    summary = f"Failed, in {len(failures)} place{'s' * (len(failures) > 1)}." if failures else "Passed."
    told = {"passed": not failures, "failures": [each._asdict() for each in failures], "compared": counts}
    report(as_json, told, [*map(str, failures), f"{summary} Compared {compared}."])
    if failures:
        raise typer.Exit(REFUSED)


@command
async def add(
    task: Id,
    files: Annotated[list[Path], Argument(metavar="FILE...")],
    name: Name = None,
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Attach files to a task by their hashes."""
    if name and len(files) > 1:
        raise BadInput("--name is for one file.")
    async with open_case(config, task, as_name) as case:
        added = [{"marker": await case.attach(f.absolute(), name), "name": name or f.name} for f in files]
    report(as_json, added, [f"{each['marker']}  {each['name']}" for each in added])


@command
async def read(
    task: Id,
    tool: Annotated[str, Argument(metavar="TOOL")],
    args: Annotated[str, Argument(metavar="[JSON]")] = "{}",
    name: Name = None,
    as_name: As = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Make a read, and attach its result to a task."""
    if not isinstance(arguments := json_option(args, "The arguments"), dict):
        raise BadInput("The arguments must be a JSON object.")
    async with open_case(config, task, as_name, with_tools=True) as case:
        marker = await case.read(tool, arguments, name)
    report(as_json, {"marker": marker}, [f"{marker}  {name or tool}"])


@command
async def bundle(
    task: Id,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: ID.zip.")] = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Write a ZIP of a task's proof, evidence and postmortem, which `verify` checks."""
    async with open_desk(config) as desk:
        content = await make_bundle(desk.site.ctx, desk.site.engine.checkpoints, task)
    (path := output or Path(f"{task}.zip")).write_bytes(content)
    digest = sha256(content)
    lines = [f"{digest}  {path}", f"Check it with: pointsman verify {path} --trust FILE"]
    report(as_json, {"id": task, "file": str(path), "sha256": digest}, lines)
