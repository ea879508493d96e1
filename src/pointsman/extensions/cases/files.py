"""Submitting files to a task's next stop. Claims among them are checked before anyone is asked."""

import asyncio
import os
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from pointsman.engine import tasks
from pointsman.engine.context import Context
from pointsman.extensions.claims.claims import Read, check_claims
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput
from pointsman.rules.spec import Grade
from pointsman.rules.tasks import TaskRecord
from pointsman.store.transaction import Transaction


def examine(
    paths: Sequence[Path], sources: Path | None, read: Read
) -> tuple[dict[str, str], list[str] | None]:
    """The SHA-256 of each file by its name; and what is wrong with the claims, if there are claims."""
    if not paths:
        raise BadInput("Name at least one file.", "invalid_arguments")
    digests, failures = {}, None
    for path in paths:
        if not (content := read(path)).removeprefix(BOM_UTF8).strip():
            raise BadInput(f"{path} is empty, so there is nothing to review.")
        digests[path] = sha256(content)
    named = [path for path in paths if fnmatch(path.name.lower(), "claims*.json")]
    sources = sources or next((path for path in paths if fnmatch(path.name.lower(), "sources*.json")), None)
    others = [path for path in paths if sources and path != sources and path.suffix == ".json"]
    for claims in named or others[:1]:
        report = check_claims(claims, sources or claims.with_name("sources.json"), read)
        digests |= report.files
        failures = [*(failures or ()), *map(str, report.failures)]
    if sources and failures is None:
        raise BadInput("Sources go with claims. Submit the claims' .json file too.")
    return {_name(path): digest for path, digest in digests.items()}, failures


async def submit_files(
    ctx: Context,
    task_id: str,
    paths: Sequence[Path],
    read: Read,
    sources: Path | None = None,
    grade: Grade | None = None,
    agent: str = "",
) -> tuple[TaskRecord, list[str]]:
    """Returns the task, and each failure of its claims."""
    files, failures = await asyncio.to_thread(examine, paths, sources, read)

    def submit(tx: Transaction) -> TaskRecord:
        tasks.check_agent(task := tx.task(task_id), agent)
        return tasks.submit(tx, task, files, grade, failures)

    return await ctx.store.write(submit), failures or []


def _name(path: Path) -> str:
    if path.is_absolute():
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            path = Path(os.path.relpath(path))
    return path.as_posix().encode(errors="replace").decode()
