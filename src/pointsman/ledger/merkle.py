"""The Merkle tree of RFC 9162."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

Subtree = Callable[[int, int], bytes]
"""The hash of the leaves from one index up to another."""

EMPTY_ROOT = sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def split(count: int) -> int:
    """The largest power of two below `count`: the size of the left child."""
    return 1 << ((count - 1).bit_length() - 1)


def _parents(level: Sequence[bytes]) -> list[bytes]:
    """Of each whole pair."""
    return [
        sha256(b"\1" + left + right).digest() for left, right in zip(level[::2], level[1::2], strict=False)
    ]


def root_of(leaves: Sequence[bytes]) -> bytes:
    level = leaves
    while len(level) > 1:
        level = [*_parents(level), *level[len(level) & ~1 :]]
    return level[0] if level else EMPTY_ROOT


def peaks(size: int) -> Iterator[tuple[int, int]]:
    """A tree's full subtrees, largest first, as ranges of leaves."""
    start = 0
    while start < size:
        end = start + (1 << ((size - start).bit_length() - 1))
        yield start, end
        start = end


class Frontier:
    """The roots of a tree's full subtrees, largest first: all that is needed to go on adding leaves."""

    def __init__(self, size: int = 0, subtree: Subtree | None = None) -> None:
        self.size = size
        self._peaks = [subtree(*span) for span in peaks(size)] if subtree else []

    def add(self, leaf: bytes, completed: Callable[[int, int, bytes], None] | None = None) -> None:
        """`completed` hears the height, position and hash of each subtree that this leaf fills."""
        position, height, node = self.size, 0, leaf
        while position & 1:
            node = sha256(b"\1" + self._peaks.pop() + node).digest()
            position, height = position >> 1, height + 1
            if completed:
                completed(height, position, node)
        self._peaks.append(node)
        self.size += 1

    def extend(self, leaves: list[bytes], completed: Callable[[int, int, list[bytes]], None]) -> None:
        """As `add` for each, but a level at a time. `completed` hears each height's new subtrees."""
        level, position, height, peaks = leaves, self.size, 0, []
        while level:
            if position & 1:
                level, position = [self._peaks.pop(), *level], position - 1
            if len(level) & 1:
                peaks.append(level[-1])
            level, position, height = _parents(level), position >> 1, height + 1
            completed(height, position, level)
        self._peaks += reversed(peaks)
        self.size += len(leaves)

    def root(self) -> bytes:
        if not self._peaks:
            return EMPTY_ROOT
        node = self._peaks[-1]
        for peak in reversed(self._peaks[:-1]):
            node = node_hash(peak, node)
        return node


def _descent(index: int, size: int) -> list[tuple[int, int]]:
    """The siblings on the way from a leaf up to the root, as ranges of leaves."""
    start, end, siblings = 0, size, []
    while end - start > 1:
        middle = start + split(end - start)
        siblings.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return siblings[::-1]


def inclusion_path(index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [subtree(*sibling) for sibling in _descent(index, size)]


def subtrees_shown(
    index: int, size: int, leaf: bytes, path: Sequence[bytes]
) -> Iterator[tuple[tuple[int, int], bytes]]:
    """Each subtree whose hash an inclusion path gives. The whole tree comes last."""
    span, node = (index, index + 1), leaf
    yield span, node
    for (start, end), sibling in zip(_descent(index, size), path, strict=True):
        yield (start, end), sibling
        node = node_hash(node, sibling) if start > index else node_hash(sibling, node)
        span = min(start, span[0]), max(end, span[1])
        yield span, node


def includes(root: bytes, size: int, index: int, leaf: bytes, path: Sequence[bytes]) -> bool:
    if not 0 <= index < size or len(path) != len(_descent(index, size)) or len(leaf) != len(EMPTY_ROOT):
        return False
    *_, (_, top) = subtrees_shown(index, size, leaf, path)
    return top == root


def _consistency_ranges(old: int, size: int) -> tuple[int, list[tuple[int, int]]]:
    """Where the largest subtree that ends the old tree starts, and the siblings above it."""
    start = old - (old & -old)
    return start, [(a, b) for a, b in _descent(old - 1, size) if not (start <= a and b <= old)]


def consistency_path(old: int, size: int, subtree: Subtree) -> list[bytes]:
    if old in (0, size):
        return []
    start, siblings = _consistency_ranges(old, size)
    return [subtree(*span) for span in ([(start, old)] if start else []) + siblings]


def extends(root: bytes, size: int, old_root: bytes, old: int, path: Sequence[bytes]) -> bool:
    """False for an empty old tree, of which a path can prove nothing."""
    if not 0 < old < size:
        return 0 < old == size and not path and root == old_root
    start, siblings = _consistency_ranges(old, size)
    hashes = list(path) if start else [old_root, *path]
    if len(hashes) != len(siblings) + 1:
        return False
    before = after = hashes[0]
    for (first, _), sibling in zip(siblings, hashes[1:], strict=True):
        if first >= old:
            after = node_hash(after, sibling)
        else:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
    return (before, after) == (old_root, root)
