"""Ledgers that are written entry by entry, each beside an honest twin, and all that a verifier must find."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from tests.verify.forger import Forger

FORGERIES = {}
EXCERPT = "complete? halts? once?"  # what only the whole ledger establishes


class Forgery(NamedTuple):
    given: Any  # a function
    finds: str

    @property
    def fails(self):
        return [name.rstrip("!") for name in self.finds.split() if not name.endswith("?")]

    def doubts(self):
        """None where an entry cannot be replayed, which leaves much in doubt."""
        return None if "!" in self.finds else {name[:-1] for name in self.finds.split() if name.endswith("?")}


def finds(findings, *args, **options):
    """`findings` names each check that fails, with `!` if the replay breaks off, or with `?` is in doubt."""

    def register(forge):
        def given():
            made = forge(*args, **options)
            return made.whole() if isinstance(made, Forger) else made

        name = f"{forge.__name__} {sum(each.split()[0] == forge.__name__ for each in FORGERIES)}"
        FORGERIES[name] = Forgery(cache(given), findings)
        return forge

    return register


def in_both_versions(findings, *args, **options):
    """For a rule that the engine of version 1 held too."""

    def register(forge):
        for version in (1, 2):
            finds(findings, *args, version=version, **options)(forge)
        return forge

    return register


for _part in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_part.name}")
