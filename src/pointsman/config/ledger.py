"""`ledger:` as it is written: where checkpoints go, and how long values are kept."""

from typing import Annotated

from pointsman.core.places import BucketSpec
from pointsman.core.spec import Duration, Section, about


class LockedBucketSpec(BucketSpec, frozen=True, kw_only=True):
    lock_for: Annotated[Duration, about("How long nobody, its owner included, can delete a checkpoint.")]


class WitnessSpec(Section, frozen=True, kw_only=True):
    url: str
    key: Annotated[str, about("The verifier key that the witness prints.")]


class LedgerSpec(Section, frozen=True, kw_only=True):
    publish_every: Annotated[Duration, about("How often a new checkpoint goes to these places.")] = "1m"
    folder: Annotated[str | None, about("A folder that the store's administrator cannot write.")] = None
    s3: Annotated[LockedBucketSpec | None, about("A bucket with object lock enabled.")] = None
    witnesses: list[WitnessSpec] = []
    erase_after: Annotated[Duration | None, about("How long settled work keeps its values.")] = None

    @property
    def publishes(self) -> bool:
        return bool(self.folder or self.s3 or self.witnesses)
