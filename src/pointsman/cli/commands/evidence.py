"""evidence check, add, read and bundle."""

from pathlib import Path

from click import argument, option

from pointsman.cli import typed
from pointsman.cli.commands.casework import open_case, report_added
from pointsman.cli.options import AS_PERSON, ON_STORE, TASK, Option, command, file_option, group
from pointsman.cli.output import REFUSED
from pointsman.cli.session import Session
from pointsman.core.canonical import sha256
from pointsman.core.errors import BadInput
from pointsman.engine.proofs.bundle import make_bundle
from pointsman.evidence.claims import check_claims
from pointsman.evidence.locker import read_file

SOURCES = file_option("--sources", help="What the claims cite. Default: sources.json beside them.")
NAME: Option = option("--name", metavar="NAME", help="By which a policy may ask for it.")


@command()
@argument("claims", type=typed.path)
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


@command(AS_PERSON, ON_STORE)
@TASK
@argument("files", metavar="FILE...", nargs=-1, required=True, type=typed.path)
@NAME
async def add(session: Session, task_id: str, files: tuple[Path, ...], name: str | None) -> None:
    """Attach files to a task by their hashes."""
    if name and len(files) > 1:
        raise BadInput("--name is for one file.")
    async with open_case(session, task_id) as case:
        added = [{"marker": await case.attach(f.absolute(), name), "name": name or f.name} for f in files]
    session.report(added, [f"{each['marker']}  {each['name']}" for each in added])


@command(AS_PERSON, ON_STORE)
@TASK
@argument("tool")
@argument("args", metavar="[JSON]", default="{}")
@NAME
async def read(session: Session, task_id: str, tool: str, args: str, name: str | None) -> None:
    """Call a tool that reads, and attach its result to a task."""
    if not isinstance(arguments := typed.json_value(args, "The arguments"), dict):
        raise BadInput("The arguments must be a JSON object.")
    async with open_case(session, task_id, with_tools=True) as case:
        report_added(session, await case.read(tool, arguments, name), name or tool)


@command(ON_STORE)
@TASK
@file_option("--out", help="Where to write. Default: ID.zip.")
async def bundle(session: Session, task_id: str, out: Path | None) -> None:
    """Write a ZIP of a task's proof, evidence and postmortem."""
    async with session.desk() as desk:
        content = await make_bundle(desk.site.ctx, desk.site.engine.checkpoints, task_id)
    path, digest = out or Path(f"{task_id}.zip"), sha256(content)
    path.write_bytes(content)
    lines = [f"{digest}  {path}", f"Check it with: pointsman verify {typed.quoted(path)} --trust FILE"]
    session.report({"id": task_id, "file": str(path), "sha256": digest}, lines)


evidence = group(
    "Check claims, attach evidence to a task, and bundle it.", check=check, add=add, read=read, bundle=bundle
)
