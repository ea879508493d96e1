"""`ledger: witnesses:` as it is written."""

from typing import Annotated

from pointsman.config.extensions import Setting
from pointsman.rules.spec import Section, about


class WitnessSpec(Section, frozen=True, kw_only=True):
    url: Annotated[str, about("The witness's address.")]
    key: Annotated[str, about("The verifier key that the witness prints.")]


WITNESSES = Setting(list[WitnessSpec], [])
