"""Values that lie beside the ledger, which holds only their salted digests."""

import hmac
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from msgspec import Struct

from pointsman.core.canonical import canonical, sha256

MASK = "[secret]"
_SHORTEST_ECHO = 3  # anything shorter turns up everywhere by chance


class Sealed(Struct, frozen=True, omit_defaults=True, gc=False):
    """Each secret is replaced by its own keyed digest before hashing.

    So the digest binds the secrets, and a proof can disclose the rest without them.
    """

    salt: str
    value: Any
    secrets: tuple[str, ...] = ()
    pepper: str = ""
    private: Any = None  # kept with the value, never hashed or disclosed

    def disclosable(self) -> Any:
        if not self.secrets:
            return self.value
        return _replace(self.value, self.secrets, self._stand_in)

    def _stand_in(self, secret: Any) -> str:
        return f"[secret {hmac.digest(self.pepper.encode(), canonical(secret), 'sha256').hex()}]"

    def shown(self) -> Any:
        return _replace(self.value, self.secrets, lambda _: MASK) if self.secrets else self.value

    def digest(self) -> str:
        return salted_digest(self.salt, self.disclosable())


def salted_digest(salt: str, value: Any) -> str:
    return sha256(salt.encode() + canonical(value))


def seal(value: Any, random: Callable[[int], bytes], secrets: Collection[str] = ()) -> Sealed:
    return Sealed(random(16).hex(), value, tuple(secrets), random(16).hex() if secrets else "")


def _replace(value: Any, names: Collection[str], stand_in: Callable[[Any], str]) -> Any:
    if isinstance(value, dict):
        return {k: stand_in(v) if k in names else _replace(v, names, stand_in) for k, v in value.items()}
    if isinstance(value, list):
        return [_replace(item, names, stand_in) for item in value]
    return value


def scrub(value: Any, source: Any, names: Collection[str]) -> Any:
    """Mask secret fields in `value`, and any echo of a secret that `source` or `value` holds."""
    if not names:
        return value
    texts = {text for text in _secret_texts([source, value], names) if len(text) >= _SHORTEST_ECHO}
    masked = _replace(value, names, lambda _: MASK)
    if not texts:
        return masked
    return _mask_echoes(masked, re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True)))))


def _secret_texts(value: Any, names: Collection[str], inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secret_texts(item, names, inside or key in names)
    elif isinstance(value, list):
        for item in value:
            yield from _secret_texts(item, names, inside)
    elif inside and type(value) in (str, int, float):
        yield str(value)


def _mask_echoes(value: Any, echo: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {echo.sub(MASK, key): _mask_echoes(item, echo) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_echoes(item, echo) for item in value]
    if isinstance(value, str):
        return echo.sub(MASK, value)
    return MASK if type(value) in (int, float) and echo.fullmatch(str(value)) else value
