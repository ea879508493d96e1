"""An S3 bucket. Importing this needs the `s3` extra, and is slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from pointsman.config.sections import BucketSpec
from pointsman.rules.errors import StoreUnavailable, missing_extra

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
