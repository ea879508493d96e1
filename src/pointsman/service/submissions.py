"""Submitting files to a task's next stop. Extensions may check them before anyone is asked."""

import asyncio
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pointsman.config.extensions import hooks
from pointsman.engine import tasks
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import BadInput
from pointsman.rules.spec import Grade
from pointsman.rules.tasks import TaskRecord
from pointsman.service.runtime import Runtime
from pointsman.store.transaction import Transaction
from pointsman.verify.bundle import LARGEST_FILE

Read = Callable[[Path], bytes]


def read_file(path: Path, shown: Path | None = None) -> bytes:
    """Raises BadInput, which calls the file `shown`."""
    shown = shown or path
    try:
        if not path.is_file():
            raise BadInput(f"There is no file {shown}. Check the path.", "not_found")
        if path.stat().st_size > LARGEST_FILE:
            raise BadInput(f"{shown} is over the limit of {LARGEST_FILE >> 20} MiB.", "too_large")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"{shown} cannot be read: {error.strerror}.") from None


def examine(
    paths: Sequence[Path], sources: Path | None, read: Read
) -> tuple[dict[str, str], list[str] | None]:
    """The SHA-256 of each file by its name; and what the checks found wrong, if any check applied."""
    if not paths:
        raise BadInput("Name at least one file.", "invalid_arguments")
    digests, failures = {}, None
    for path in paths:
        if not (content := read(path)).removeprefix(BOM_UTF8).strip():
            raise BadInput(f"{path} is empty, so there is nothing to review.")
        digests[path] = sha256(content)
    for check in hooks("submission_check"):
        also_read, found = check(paths, sources, read)
        digests |= also_read
        failures = failures if found is None else [*(failures or ()), *found]
    if sources and failures is None:
        raise BadInput("Nothing checks these files against sources. Leave out --sources.")
    return {_name(path): digest for path, digest in digests.items()}, failures


async def submit_files(
    runtime: Runtime,
    task_id: str,
    paths: Sequence[Path],
    read: Read,
    sources: Path | None = None,
    grade: Grade | None = None,
    agent: str = "",
) -> tuple[TaskRecord, list[str]]:
    """Returns the task, and each failure of a check."""
    files, failures = await asyncio.to_thread(examine, paths, sources, read)

    def submit(tx: Transaction) -> TaskRecord:
        tasks.check_agent(task := tx.task(task_id), agent)
        return tasks.submit(tx, task, files, grade, failures)

    return await runtime.store.write(submit), failures or []


def _name(path: Path) -> str:
    if path.is_absolute():
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            path = Path(os.path.relpath(path))
    return path.as_posix().encode(errors="replace").decode()
