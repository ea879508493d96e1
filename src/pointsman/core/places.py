"""Where files are kept, as it is written: `s3:` wherever it stands, and `evidence:`."""

from typing import Annotated

from msgspec import field

from pointsman.core.spec import Section, about


class BucketSpec(Section, frozen=True, kw_only=True):
    bucket: str
    prefix: str = ""
    endpoint: Annotated[str | None, about("The URL of an S3 service other than Amazon's.")] = None
    region: str | None = None
    access_key: Annotated[str | None, about("Without it, the AWS library looks for credentials.")] = None
    secret_key: str | None = None


class EvidenceSpec(Section, frozen=True, kw_only=True):
    places: Annotated[list[str], about("The folders from which files may be attached.")] = field(
        default_factory=lambda: ["evidence"], name="from"
    )
    folder: Annotated[str, about("Where evidence is kept.")] = ".pointsman/evidence"
    s3: Annotated[BucketSpec | None, about("In place of `folder`.")] = None
