"""Copies of checkpoints, in a folder or a locked S3 bucket. Neither ever replaces one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from pointsman.config.load import Config
from pointsman.keys.private_files import create_private
from pointsman.ledger.note import Checkpoint
from pointsman.rules.errors import BadInput, StoreUnavailable, missing_extra
from pointsman.rules.settings import BucketSpec
from pointsman.rules.text import millis

_NAME = re.compile(r"(\d{12})-([0-9a-f]{8})\.checkpoint")
_LONGEST_LOCK_MS = millis("36500d")  # S3's own limit


try:
    import boto3
    from botocore.config import Config as ClientConfig
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise missing_extra("`s3:`", "s3") from None


class Bucket:
    """Each method blocks, and raises StoreUnavailable."""

    def __init__(self, spec: BucketSpec, advice: str) -> None:
        self._name, self._advice = spec.bucket, advice
        self._prefix = f"{spec.prefix.strip('/')}/".lstrip("/")
        style = {"addressing_style": "path" if spec.endpoint else "auto"}
        with self._reporting():
            self._client = boto3.session.Session().client(
                "s3",
                endpoint_url=spec.endpoint,
                region_name=spec.region,
                aws_access_key_id=spec.access_key,
                aws_secret_access_key=spec.secret_key,
                config=ClientConfig(
                    s3=style, connect_timeout=5, read_timeout=20, retries={"max_attempts": 1}
                ),
            )

    @contextmanager
    def _reporting(self, harmless: str = "") -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, ValueError) as error:
            # Only the kind of error is told: the library's messages quote URLs and keys.
            kind = error.response["Error"]["Code"] if isinstance(error, ClientError) else type(error).__name__
            if kind != harmless:
                words = f"The bucket {self._name} cannot be used ({kind}). {self._advice}"
                raise StoreUnavailable(words) from None

    def put(self, name: str, content: bytes) -> None:
        with self._reporting():
            self._client.put_object(Bucket=self._name, Key=self._prefix + name, Body=content)

    def put_locked(self, name: str, content: bytes, until: datetime) -> None:
        """Unless it is there already. Nobody can delete it sooner."""
        with self._reporting(harmless="PreconditionFailed"):
            self._client.put_object(
                Bucket=self._name,
                Key=self._prefix + name,
                Body=content,
                IfNoneMatch="*",
                ObjectLockMode="COMPLIANCE",
                ObjectLockRetainUntilDate=until,
            )

    def get(self, name: str) -> bytes | None:
        with self._reporting(harmless="NoSuchKey"):
            return bytes(self._client.get_object(Bucket=self._name, Key=self._prefix + name)["Body"].read())
        return None

    def listing(self, folder: str, after: str) -> dict[str, float]:
        """When each file was first put in the folder, for the names that sort after `after`.

        By versions: a lock does not keep anyone from hiding a file behind a delete marker or a later version.
        """
        start = f"{self._prefix}{folder}/"
        with self._reporting():
            pages = self._client.get_paginator("list_object_versions").paginate(
                Bucket=self._name, Prefix=start, KeyMarker=start + after
            )
            versions = [version for page in pages for version in page.get("Versions", ())]
        versions.sort(key=lambda version: version["LastModified"], reverse=True)
        return {each["Key"].removeprefix(start): each["LastModified"].timestamp() for each in versions}


class Sighting(NamedTuple):
    size: int
    root: str = ""  # how it begins, in hexadecimal
    time: int | None = None  # of its publication; a witness tells only its size


def _folder_of(origin: str) -> str:
    return quote(origin.replace("/", "-"), safe="")


def _name_of(checkpoint: Checkpoint) -> str:
    """With the root in it, so that both sides of a fork are kept."""
    return f"{_folder_of(checkpoint.origin)}/{checkpoint.size:012}-{checkpoint.root[:4].hex()}.checkpoint"


def _sightings(times: dict[str, float]) -> list[Sighting]:
    names = filter(None, map(_NAME.fullmatch, times))
    return [Sighting(int(name[1]), name[2], int(times[name[0]] * 1000)) for name in names]


class InFolder:
    def __init__(self, config: Config) -> None:
        self._config = config

    def put(self, checkpoint: Checkpoint) -> None:
        folder = self._config.path("ledger", "folder")
        path = folder / _name_of(checkpoint)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if create_private(path, checkpoint.note.encode()):
                path.chmod(0o444)
        except (OSError, BadInput) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreUnavailable(f"No checkpoint was put in {folder}: {cause}. Check `ledger:`.") from None

    def sightings(self, origin: str, smallest: int) -> list[Sighting]:
        folder = self._config.path("ledger", "folder")
        try:
            paths = [path for path in (folder / _folder_of(origin)).iterdir() if _NAME.fullmatch(path.name)]
            return _sightings({p.name: p.stat().st_mtime for p in paths if p.name >= f"{smallest:012}"})
        except OSError as error:
            if isinstance(error, FileNotFoundError) and folder.is_dir():
                return []
            raise StoreUnavailable(f"{folder} cannot be read: {error.strerror}. Check `ledger:`.") from None


class InBucket:
    def __init__(self, config: Config, lock_for: str) -> None:
        self._config, self._lock_for = config, timedelta(milliseconds=min(millis(lock_for), _LONGEST_LOCK_MS))

    @cached_property
    def _bucket(self) -> "Bucket":
        advice = "Check `ledger:`, that the bucket has object lock, and that its versions may be listed."
        return Bucket(self._config.expanded("ledger", "s3"), advice)

    def put(self, checkpoint: Checkpoint) -> None:
        until = datetime.now(UTC) + self._lock_for
        self._bucket.put_locked(_name_of(checkpoint), checkpoint.note.encode(), until)

    def sightings(self, origin: str, smallest: int) -> list[Sighting]:
        return _sightings(self._bucket.listing(_folder_of(origin), f"{smallest:012}"))


def places_of(config: Config) -> list[InFolder | InBucket]:
    """Each reads its settings only when it is used, and then blocks."""
    spec = config.spec.ledger
    places: list[InFolder | InBucket] = [InFolder(config)] if spec.folder else []
    return [*places, InBucket(config, spec.s3.lock_for)] if spec.s3 else places
