"""What holds for every input, in the rules that need no I/O."""

import json
import os
import unicodedata

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from pointsman.rules.canonical import canonical, digest, parse_json
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.policy import Policy
from pointsman.rules.sealed import MASK, scrub, seal
from pointsman.rules.spec import STRICTNESS
from pointsman.rules.text import millis, spreadsheet_cell, visible, visible_json
from pointsman.rules.tools import ToolName
from tests.support.outside import data

quick = settings(max_examples=60)
numbers = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)
rules = st.lists(
    st.tuples(st.integers(0, 20), st.sampled_from(list(STRICTNESS)), st.sampled_from(["pay", "p*", "x"]))
)


def ruling(listed, amount):
    written = [{"tool": tool, "when": f"args.amount > {over}", "then": then} for over, then, tool in listed]
    variables = Variables({"args": {"amount": amount}})
    return Policy({"rules": written, "default": "steep"}).decide(ToolName("pay", "shop"), variables).ruling


def test_canonical_json_matches_the_published_vectors():
    inputs = sorted(data("jcs").glob("**/input/*.json"))
    assert inputs
    for path in inputs:
        assert (
            canonical(parse_json(path.read_bytes())) == (path.parents[1] / "output" / path.name).read_bytes()
        )


@quick
@given(values)
def test_canonical_json_is_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


@quick
@given(st.integers(2**53, 2**80))
def test_neighbouring_large_ids_have_different_digests(number):
    assert digest({"id": number}) != digest({"id": number + 1})


@quick
@given(rules, st.integers(0, 21) | st.floats(0, 21) | st.integers(2**62, 2**64 - 1))
def test_the_strictest_matching_rule_wins_in_any_order(listed, amount):
    matching = [then for over, then, tool in listed if tool != "x" and amount > over]
    wanted = max(matching, key=STRICTNESS.get, default="steep")
    assert ruling(listed, amount) == ruling(listed[::-1], amount) == wanted


@quick
@given(st.none() | st.booleans() | st.text() | st.lists(st.integers(0, 9)) | st.integers(2**64, 2**80))
def test_an_argument_that_a_rule_cannot_judge_denies(amount):
    assert ruling([(5, "allow", "pay")], amount) == "deny"


@pytest.mark.parametrize(
    "source",
    [
        "args.limits[args.name] > 1",
        "args.limits[args.number] > 1",
        "[1][args.number] > 1",
        "int(args.name) > 1",
        "timestamp(args.name) > timestamp(0)",
        "duration(args.name) > duration('1s')",
        "'a'.matches(args.name)",
        "args.name.substring(args.number) == ''",
    ],
)
def test_an_expression_that_fails_quotes_no_value(source):
    args = {"limits": {}, "name": "(private", "number": 987654}
    with pytest.raises(ExpressionError) as error:
        Variables({"args": args}).holds(source)
    assert "private" not in str(error.value) and "987654" not in str(error.value)


@quick
@given(st.text(st.characters(codec=None, exclude_categories=())))
def test_shown_text_hides_nothing_and_is_never_a_formula(text):
    assert all(c == " " or unicodedata.category(c)[0] not in "CZ" for c in visible(text))
    assert visible(visible(text)) == visible(text)
    for cell in spreadsheet_cell(text).split(";"):
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@quick
@given(values, st.sampled_from([None, 2]))
def test_shown_json_parses_back_to_its_value(value, indent):
    assert json.loads(visible_json(value, indent)) == value


@quick
@given(values, st.text("0123456789", min_size=12))
def test_a_secret_is_bound_by_the_digest_and_never_shown_or_echoed(rest, pin):
    one, other = ({"deep": [{"pin": each}], "rest": rest} for each in (pin, pin + "0"))
    sealed = seal(one, os.urandom, ["pin"])
    assert sealed.shown()["deep"] == [{"pin": MASK}] and pin not in json.dumps(sealed.disclosable()["deep"])
    assert seal(one, bytes, ["pin"]).digest() != seal(other, bytes, ["pin"]).digest()
    assert scrub({"said": f"bad pin {pin}!"}, one, ["pin"]) == {"said": f"bad pin {MASK}!"}


@quick
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, thousandths):
    assert millis(f"{hours}h{minutes}m{thousandths}ms") == (hours * 60 + minutes) * 60_000 + thousandths
