"""`evidence:` as it is written."""

from typing import Annotated

from msgspec import field

from pointsman.config.extensions import Setting
from pointsman.config.sections import BucketSpec
from pointsman.rules.spec import Section, about


class EvidenceSpec(Section, frozen=True, kw_only=True):
    places: Annotated[
        list[str], about("The folders from which files may be attached. Default: `[evidence]`.")
    ] = field(default_factory=lambda: ["evidence"], name="from")
    folder: Annotated[str, about("Where evidence is kept.")] = ".pointsman/evidence"
    s3: Annotated[BucketSpec | None, about("In place of `folder`.")] = None


EVIDENCE = Setting(
    Annotated[EvidenceSpec | None, about("Where evidence comes from, and is kept.")], one_of=("folder", "s3")
)
