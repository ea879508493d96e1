"""What expressions see of a call. The engine sees all of it; a verifier sees what a proof discloses."""

import re
from typing import Any, NamedTuple

from pointsman.core.expressions import Variables, expression, sources_in

_HIDDEN = re.compile(r"\[secret( [0-9a-f]{64})?\]")


class Withheld(Exception):
    """An expression reads what the proof does not disclose."""


def hides_secret(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(hides_secret, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and _HIDDEN.search(value) is not None


class Seen(NamedTuple):
    variables: Variables
    unknown: frozenset[tuple[str, str]] = frozenset()  # (variable, field) pairs that are kept from it
    masked: bool = False  # whether its values have stand-ins for their secrets

    def plus(self, **values: Any) -> "Seen":
        hidden = values.items() if self.masked else ()
        secret = {(name, field) for name, value in hidden for field in _secret_fields(value)}
        known = {pair for pair in self.unknown if pair[0] not in values}
        return Seen(self.variables.plus(**values), frozenset(known | secret), self.masked)

    def lacking(self, *pairs: tuple[str, str]) -> "Seen":
        return self._replace(unknown=self.unknown | set(pairs))

    def knows(self, template: Any) -> bool:
        sources = sources_in(template) if self.unknown else ()
        return not any(expression(source).reads_any(self.unknown) for source in sources)

    def value(self, template: Any) -> Any:
        """Raises Withheld or ExpressionError."""
        if not self.knows(template):
            raise Withheld
        return self.variables.value(template)

    def holds(self, condition: Any) -> bool:
        if not self.knows(condition):
            raise Withheld
        return self.variables.holds(condition)

    def whole(self, name: str) -> Any:
        """A variable, with any stand-ins in it. Raises Withheld."""
        if (name, "") in self.unknown:
            raise Withheld
        return self.variables.values[name]


def _secret_fields(value: Any) -> list[str]:
    """An empty name stands for the whole value."""
    fields = value if isinstance(value, dict) else {"": value}
    return [field for field, item in fields.items() if hides_secret(item)]
