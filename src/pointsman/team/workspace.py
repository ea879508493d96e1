"""A task's artifacts, in AgentTeams' layout. They are copies to read; the ledger has their hashes."""

import asyncio
import re
from pathlib import Path

from msgspec.structs import replace

from pointsman.config.load import Config
from pointsman.config.team import TeamSpec
from pointsman.core.errors import BadInput
from pointsman.evidence.locker import FolderShelf, Shelf

_FILE_NAME = re.compile(r"\w([\w.-]{0,98}\w)?")


def check_file_name(name: str) -> None:
    if not _FILE_NAME.fullmatch(name):
        raise BadInput(
            "A file's name is up to 100 letters, digits and . - _, with no folder.", "invalid_arguments"
        )


def _shelf(config: Config, folder: str) -> Shelf:
    spec: TeamSpec = config.expanded("team") or TeamSpec()
    if (bucket := spec.s3) is None:
        return FolderShelf(config.folder / Path(spec.folder).expanduser() / folder)
    from pointsman.evidence.bucket import Bucket

    return Bucket(replace(bucket, prefix=f"{bucket.prefix.rstrip('/')}/{folder}"), "Check `team:`.")


async def keep(config: Config, name: str, path: str, content: bytes) -> str:
    """`name` is the task's in the workspace. Returns the file's path there."""
    check_file_name(name)
    folder, _, file = (whole := f"tasks/{name}/{path}").rpartition("/")
    check_file_name(file)
    await asyncio.to_thread(lambda: _shelf(config, folder).put(file, content))
    return whole
