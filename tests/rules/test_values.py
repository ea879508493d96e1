"""Canonical JSON, sealed values, and text for people."""

import hmac
from enum import Enum, IntEnum, StrEnum

import pytest

from pointsman.rules import text
from pointsman.rules.canonical import canonical, parse_json, sha256
from pointsman.rules.errors import BadInput
from pointsman.rules.sealed import MASK, Sealed, scrub, seal


def nested(levels, wrap, leaf):
    return wrap(nested(levels - 1, wrap, leaf)) if levels else leaf


@pytest.mark.parametrize(
    "value", [float("nan"), [float("inf")], {1: 2}, {"a": {1}}, b"bytes", "\ud800", {"\ud800": 1}]
)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(BadInput) as refusal:
        canonical(value)
    assert refusal.value.code == "bad_input"


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}])
@pytest.mark.parametrize("leaf", [1, 0.5])
def test_nesting_is_refused_just_past_its_limit(wrap, leaf):
    assert parse_json(canonical(nested(3, wrap, leaf), 3)) == nested(3, wrap, leaf)
    with pytest.raises(BadInput, match="3 levels") as refusal:
        canonical(nested(4, wrap, leaf), 3)
    assert refusal.value.code == "too_large"


@pytest.mark.parametrize(
    "given",
    ['{"a": 1, "a": 1}', '[{"a": {"b": 1, "b": 2}}]', "NaN", "[-Infinity]", "{", "[" * 100_000],
    ids=lambda given: given[:30],
)
def test_json_on_which_parsers_disagree_is_refused(given):
    with pytest.raises(BadInput):
        parse_json(given)


def test_an_enum_is_its_value_if_it_is_text_or_a_whole_number():
    text, number, neither = StrEnum("Text", "a").a, IntEnum("Number", "a").a, Enum("Neither", "a").a
    assert canonical({text: [text, number, 0.5]}) == b'{"a":["a",1,0.5]}'
    for refused in ([neither, 0.5], {number: 0.5}):
        with pytest.raises(BadInput):
            canonical(refused)


def test_a_digest_is_over_the_salt_and_the_value_with_a_stand_in_for_each_secret():
    plain = Sealed("salt", {"pin": 1})
    assert (plain.digest(), plain.shown()) == (sha256(b'salt{"pin":1}'), {"pin": 1})
    secret, hidden = (
        Sealed("salt", {"pin": 1, "to": "x"}, ("pin",), "pepper"),
        hmac.digest(b"pepper", b"1", "sha256"),
    )
    assert secret.disclosable() == {"pin": f"[secret {hidden.hex()}]", "to": "x"}
    assert seal(1, bytes) == Sealed("0" * 32, 1) and seal(1, bytes, ["pin"]).pepper == "0" * 32


@pytest.mark.parametrize(
    ("value", "secret", "scrubbed"),
    [
        ({"pin": "ab", "to": "ab"}, "ab", {"pin": MASK, "to": "ab"}),
        (["is abc", {"abc": None}], "abc", [f"is {MASK}", {MASK: None}]),
        ([1234, 12345, "n 1234"], 1234, [MASK, 12345, f"n {MASK}"]),
        (["abcd", "abc"], {"deep": ["abc", "abcd"]}, [MASK, MASK]),
        ({"pin": "its own", "said": "its own"}, None, {"pin": MASK, "said": MASK}),
        (["None", "True", "public"], [None, True], ["None", "True", "public"]),
    ],
)
def test_a_secret_is_masked_wherever_it_is_echoed(value, secret, scrubbed):
    assert scrub(value, {"pin": secret, "note": "public"}, ["pin"]) == scrubbed
    assert scrub(value, {"pin": secret}, []) == value


def test_text_is_shown_as_it_is_unless_it_could_hide_something():
    assert text.visible("é 你\n\x7f\u202e\u3164\u00a0") == "é 你\\n\\u007f\\u202e\\u3164\\u00a0"
    assert text.visible_json({"é": "\u202e"}, 1) == '{\n "é": "\\u202e"\n}'
    assert list(map(text.spreadsheet_cell, ["=1", "a;@b", "007", "12"])) == ["'=1", "a;'@b", "'007", "12"]
    assert [text.shorten(each, 3) for each in ("abc", "abcd", "\ud800")] == ["abc", "ab…", "?"]


def test_lengths_of_time_are_read_and_told():
    assert (text.millis("1.5s"), text.millis("9" * 400 + "d")) == (1500, text.millis("36500d"))
    with pytest.raises(BadInput, match="not a duration"):
        text.millis("5")
    assert list(map(text.span, (-5, 999, 1000, 119_999, 120_000))) == ["0s", "0s", "1s", "119s", "2m"]
    assert text.timestamp(86_400_999) == "1970-01-02T00:00:00Z"


def test_a_wrong_name_gets_the_nearest_right_one():
    assert text.suggestion("REFUNT", ["refund", "close"]) == "Did you mean `refund`?"
    assert text.suggestion("x", ["b", "a"]) == "Choose from: a, b."
    assert text.suggestion("x", map(str, range(10, 40))).endswith("32, 33, ….")
    assert text.suggestion("x", []) == "There are none."
