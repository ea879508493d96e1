"""What nobody can guess: keyed digests, and random bytes for salts and IDs."""

import io
import os
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from pointsman.core.canonical import canonical

Random = Callable[[int], bytes]


class Keyed:
    """A digest that only one tenant's store can compute, so that guessing a key's value is no use."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2b(key=secret, digest_size=16)

    def digest(self, *parts: Any) -> str:
        hashed = self._keyed.copy()
        hashed.update(canonical(list(parts)))
        return hashed.hexdigest()


def random_in_blocks() -> Random:
    """One system call serves many small draws. Make one for each transaction, so that no fork shares it."""
    block = io.BytesIO()

    def draw(count: int) -> bytes:
        nonlocal block
        if len(drawn := block.read(count)) < count:
            block = io.BytesIO(os.urandom(max(count, 512)))
            drawn = block.read(count)
        return drawn

    return draw
