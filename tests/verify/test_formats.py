import base64
import io
import json
import tracemalloc
from dataclasses import replace
from functools import cache

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsman.keys.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger import merkle
from pointsman.ledger import proof as proof_format
from pointsman.ledger.note import Checkpoint, VerifierKey
from pointsman.ledger.proof import encode_line, read_trust
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import BadInput
from pointsman.verify.proofs import verify_proof
from tests.support.outside import data
from tests.verify import ledgers
from tests.verify.forger import Forger, check, edited, proof_of, trust_of

LEAVES = [merkle.leaf_hash(bytes([number])) for number in range(100)]


@cache
def subtree(start, end):
    """By the recursive definition, which the code under test does not use."""
    if end - start == 1:
        return LEAVES[start]
    middle = start + max(2**n for n in range(8) if 2**n < end - start)
    return merkle.node_hash(subtree(start, middle), subtree(middle, end))


def flipped(node):
    return bytes([node[0] ^ 1]) + node[1:]


def corrupted(path):
    yield from ([*path[:n], flipped(path[n]), *path[n + 1 :]] for n in range(len(path)))
    yield [*path, LEAVES[0]]
    yield from [path[:-1], path[1:]] if path else []


def test_every_inclusion_proof_up_to_100_leaves_and_its_corruptions():
    for size in range(1, 101):
        assert merkle.root_of(LEAVES[:size]) == (root := subtree(0, size))
        for index, leaf in enumerate(LEAVES[:size]):
            path = merkle.inclusion_path(index, size, subtree)
            assert merkle.includes(root, size, index, leaf, path)
            assert not merkle.includes(flipped(root), size, index, leaf, path)
            assert not merkle.includes(root, size, index, flipped(leaf), path)
            assert not merkle.includes(root, size, index + 1, leaf, path)
            assert not any(merkle.includes(root, size, index, leaf, bad) for bad in corrupted(path))


def test_every_consistency_proof_up_to_100_leaves_and_its_corruptions():
    for size in range(1, 101):
        for old in range(1, size + 1):
            root, earlier, path = (
                subtree(0, size),
                subtree(0, old),
                merkle.consistency_path(old, size, subtree),
            )
            assert merkle.extends(root, size, earlier, old, path)
            assert not merkle.extends(flipped(root), size, earlier, old, path)
            assert not merkle.extends(root, size, flipped(earlier), old, path)
            assert not any(merkle.extends(root, size, earlier, old, bad) for bad in corrupted(path))


def vectors(name):
    for line in (data("merkle") / name).read_text().splitlines():
        vector = json.loads(line)
        hashes = {
            key: base64.b64decode(value or "")
            for key, value in vector.items()
            if key.startswith(("root", "leafH"))
        }
        yield vector | hashes | {"proof": [base64.b64decode(each or "") for each in vector["proof"] or ()]}


def test_the_public_merkle_vectors():
    inclusion, consistency = list(vectors("inclusion.jsonl")), list(vectors("consistency.jsonl"))
    assert len(inclusion) == len(consistency) == 98
    for v in inclusion:
        assert (
            merkle.includes(v["root"], v["treeSize"], v["leafIdx"], v["leafHash"], v["proof"]) != v["wantErr"]
        ), v
    for v in consistency:
        assert merkle.extends(v["root2"], v["size2"], v["root1"], v["size1"], v["proof"]) != v["wantErr"], v


@pytest.fixture(scope="module")
def real():
    async def make():
        async with ledgers.opened(ledgers.POLICY + ledgers.BUDGET.replace("150", "9000")) as world:
            await ledgers.every_outcome(world)
            await ledgers.planned(world, "rolled_back")
            excerpt = await proof_of(world, await ledgers.approved(world))
            return excerpt, await proof_of(world), await trust_of(world), (await Forger.of(world)).key

    return anyio.run(make)


def test_every_entry_is_canonical_json(real):
    texts = [line["entry"] for line in map(json.loads, real[1].splitlines()) if "entry" in line]
    assert len({e.decode(text).type for text in texts}) > 12
    assert [canonical(json.loads(text)).decode() for text in texts] == texts


def splices(original):
    at, inserted = (
        st.integers(0, len(original) - 1),
        st.binary(max_size=4) | st.text(max_size=3).map(str.encode),
    )
    return st.builds(
        lambda i, n, new: original[:i] + new + original[i + n :], at, st.integers(0, 9), inserted
    )


@given(st.data())
@settings(max_examples=100)
def test_a_damaged_proof_is_refused_or_fails_or_says_the_same(real, drawn):
    excerpt, _, trust, _ = real
    try:
        report = check(drawn.draw(splices(excerpt)), trust)
    except BadInput as error:
        assert "of the proof cannot be read" in str(error)
    else:
        assert not report.ok or report.subject == check(excerpt, trust).subject


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "1e999999999", "NaN", "a3", "steep", -1, 2**70]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.data())
@settings(max_examples=100)
def test_nonsense_under_a_good_signature_gets_a_report(real, drawn):
    _, whole, trust, key = real

    def spoil(lines):
        entries = [line for line in lines if "entry" in line]
        line = entries[drawn.draw(st.integers(0, len(entries) - 1))]
        found = list(places(entry := json.loads(line["entry"])))
        holder, name = found[drawn.draw(st.integers(0, len(found) - 1))]
        holder[name] = drawn.draw(JSON)
        line["entry"] = json.dumps(entry)
        root = merkle.root_of([merkle.leaf_hash(each["entry"].encode()) for each in entries])
        lines[0]["checkpoint"] = Checkpoint.sign(trust.log_keys()[0].name, len(entries), root, key).note

    report = check(edited(whole, spoil), trust)
    assert report.status("inclusion") == "passed"
    json.dumps(report.as_json())


KEY = Key()
NOTE = Checkpoint.sign("example.com/log", 5, bytes(32), KEY)


@given(splices(NOTE.note.encode()))
@settings(max_examples=500)
def test_a_damaged_note_is_refused_or_unsigned_or_the_same(note):
    try:
        parsed = Checkpoint.parse(note.decode(errors="surrogateescape"))
    except BadInput:
        return
    assert parsed[:3] == NOTE[:3] or not parsed.signed_by([VerifierKey(NOTE.origin, KEY.public)])


@given(st.data())
@settings(max_examples=100)
def test_a_damaged_trust_file_is_refused_or_usable(real, drawn):
    excerpt, _, trust, _ = real
    try:
        damaged = read_trust(drawn.draw(splices(encode_line(trust))).decode(errors="replace"))
    except BadInput as error:
        assert "The trust file cannot be read" in str(error)
    else:
        assert check(excerpt, damaged).status("inclusion") == "passed"


class Endless(io.RawIOBase):
    def __init__(self, start, repeated):
        self._start, self._repeated = io.BytesIO(start), repeated

    def readable(self):
        return True

    def readinto(self, buffer):
        if count := self._start.readinto(buffer):
            return count
        buffer[:] = self._repeated * len(buffer)
        return len(buffer)


@pytest.mark.parametrize("lines_before", [0, 1])
def test_an_endless_line_is_refused_in_bounded_memory(real, lines_before, monkeypatch):
    monkeypatch.setattr(proof_format, "LIMITS", replace(proof_format.LIMITS, proof_line_bytes=2**20))
    start = b"".join(real[0].splitlines(keepends=True)[:lines_before])
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=f"Line {lines_before + 1} "):
            verify_proof(io.BufferedReader(Endless(start, b"[")), real[2])
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_a_deeply_nested_value_is_refused(real):
    line = b'{"discloses":1,"name":"args","salt":"' + b"0" * 32 + b'","value":' + b"[" * 200_000
    with pytest.raises(BadInput, match="cannot be read"):
        check(real[0] + line, real[2])


def test_a_line_of_very_many_small_values_is_refused_before_it_is_built(real):
    line = b'{"discloses":1,"name":"args","salt":"' + b"0" * 32 + b'","value":[' + b"[]," * 9_000_000 + b"0]}"
    with pytest.raises(BadInput, match="over the limit"):
        check(real[0] + line, real[2])
