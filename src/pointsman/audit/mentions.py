"""Finding the actions whose values name a resource, whichever tool they went through."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from pointsman.rules.actions import ActionRecord
from pointsman.store.kept import kept_of
from pointsman.store.transaction import Transaction

_ID_FIELD = re.compile(r"(?:^|[_-])ids?$|[a-z]Ids?$", re.ASCII)
_SHORTEST_IN_TEXT = 5


class Mentions:
    """A short or numeric name counts only as a whole value, and a number only as an ID: 42 may be a price."""

    def __init__(self, names: Collection[str], id_fields: Collection[str]) -> None:
        """`id_fields` are the arguments from which these resources were named."""
        self._numbers = {name for name in names if name.isdecimal()}
        self._words, self._id_fields = {name.casefold() for name in names} - self._numbers, id_fields
        long = "|".join(re.escape(word) for word in sorted(self._words) if len(word) >= _SHORTEST_IN_TEXT)
        # Not inside a longer name, as ana@example.com is inside diana@example.com and ana@example.com.au.
        self._in_text = re.compile(rf"(?<![\w@+-])(?<!\w\.)(?:{long})(?![\w@+-]|\.\w)") if long else None

    def found_in(self, tx: Transaction, action: ActionRecord) -> bool:
        indexes = [index for index, entry in tx.history(action) if entry.digests()]
        sealed = [each for index in indexes for each in tx.values(index).values()]
        if any(self._is_named(*leaf) for each in sealed for leaf in _leaves("", each.value)):
            return True
        kept = kept_of(tx, action.id).values() if action.call.watch else ()
        return any(self._is_named("", content.decode(errors="replace")) for content in kept)

    def _is_named(self, field: str, value: Any) -> bool:
        if (text := str(value).strip().casefold()) in self._numbers:
            return field in self._id_fields or bool(_ID_FIELD.search(field))
        return text in self._words or bool(self._in_text and self._in_text.search(text))


def _leaves(field: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            yield from _leaves(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(field, item)
    elif type(value) in (str, int):
        yield field, value
