"""A rule that compares values of different types is an error, and never silently false."""

import json
import random

import pytest

from pointsman.rules.expressions import ExpressionError, Variables

ARGS = {"n": 42, "f": 42.0, "s": "hush", "yes": True, "nil": None, "ns": [1, 2], "ss": ["1", "2"]}
ARGS |= {"m": {"k": 1}, "mixed": [1, "42"], "rows": [{"id": "7"}]}


@pytest.mark.parametrize(
    ("source", "types"),
    [
        ('args.n == "42"', "a number with text"),
        ('"42" != args.n', "text with a number"),
        ("args.s == true", "text with true or false"),
        ("args.yes == 1", "true or false with a number"),
        ("args.s == args.n", "text with a number"),
        ('args.ss == "1"', "a list with text"),
        ("args.s in [1, 2]", "text with a number"),
        ('!(args.n in ["42"])', "a number with text"),
        ("1 in args.ss", "a number with text"),
        ("42 in args.mixed", "a number with text"),
        ('args.n in {"42": true}', "a number with text"),
        ("args.ss == [1, 2]", "text with a number"),
        ('args.m == {"k": "1"}', "a number with text"),
        ('{"id": 7} in args.rows', "a number with text"),
        ("args.rows.exists(p, p.id == 7)", "text with a number"),
        ("args.ss.all(x, args.ns.all(y, x != y))", "text with a number"),
        ("args.ss.filter(x, x == 1).size() > 0", "text with a number"),
        ("args.ss.map(x, x in args.ns)[0]", "text with a number"),
        ("args.?s.orValue(0) == 1", "text with a number"),
        ("args.?s == optional.of(1)", "text with a number"),
        ("args.?n == args.n", "an optional with a number"),
        ("(args.s == 1 ? 1 : 2) == 1", "text with a number"),
        ("args.yes && (args.s == 1) == true", "text with a number"),
        ('args.s == timestamp("2031-01-01T00:00:00Z")', "text with a time"),
        ("args.s == b'hush'", "text with bytes"),
        ('dyn(type(args.s)) == "string"', "a type with text"),
    ],
)
def test_different_types_are_an_error_that_names_no_value(source, types):
    variables = Variables({"args": ARGS})
    assert variables.holds(source) in (True, False)  # the control, and how old ledgers were judged
    with pytest.raises(ExpressionError) as raised:
        variables.holds(source, strict=True)
    assert str(raised.value) == f"`{source}` could not be evaluated: it compares {types}"


@pytest.mark.parametrize(
    "source",
    [
        "args.n == args.f && args.f == 42u && args.f in [42] && args.n != 0.5 && !(args.n in [-1.5])",
        "args.nil == null && args.s != null && args.nil != 1 && !(args.nil in [1]) && args.m != null",
        '!(args.s in [null, ""]) && !(args.s in []) && 1 in args.mixed',
        'args.s != "x == 1" && "k" in args.m && !("z" in args.m)',
        'args.ns != [1, 3] && args.ns != [] && args.m != {"z": "1"} && args.ns == [1.0, 2.0]',
        "args.s == 1 || args.yes",
        "!(args.s == 1 && false)",
        "type(args.s) == string && type(args.n) != string && type(args.ns) in [list, map]",
        "args.?z == optional.none() && args.?n != optional.none() && args.?n == optional.of(42)",
        "args.?z.orValue([]) != [1] && [?args.?z, 1] == [1] && args.?m.orValue({}) != {'k': 2}",
        'args.s.upperAscii() == "HUSH" && "%d".format([args.n]) == "42" && strings.quote("a") != "a"',
        "args.ns.exists_one(p, p == 1) && args.ns.all(LEFT, LEFT != 3) && has(args.m.k) == true",
        " || ".join(f"args.n == {n}" for n in range(300)),
    ],
)
def test_what_is_not_a_mismatch_holds_as_before(source):
    assert Variables({"args": ARGS}).holds(source) and Variables({"args": ARGS}).holds(source, strict=True)


@pytest.mark.parametrize(
    "source", ["args.z == 1", "args.n in args.s", "[args.?n] == [args.?s]", "args.?n in [args.?s]"]
)
def test_other_errors_are_errors(source):
    with pytest.raises(ExpressionError) as raised:
        Variables({"args": ARGS}).holds(source, strict=True)
    assert "hush" not in str(raised.value)


def test_strictness_only_ever_turns_unequal_into_an_error():
    rng = random.Random(1)

    def value(depth=2):
        plain = rng.choice([0, 1, 1.0, -2.5, "1", "", True, False, None])
        return rng.choice([plain, plain, [value(depth - 1)], {"k": value(depth - 1)}]) if depth else plain

    def clash(a, b):
        if type(a) is type(b) and isinstance(a, list | dict):
            return clash(*(x[0] if isinstance(x, list) else x["k"] for x in (a, b)))
        return None not in (a, b) and type(a) is not type(b) and {type(a), type(b)} != {int, float}

    for _ in range(500):
        a, b = value(), value()
        variables, literal = Variables({"args": {"a": a, "b": b}}), json.dumps(b)
        for source in ("args.a == args.b", f"args.a != {literal}", f"args.a in [{literal}]"):
            if clash(a, b):
                with pytest.raises(ExpressionError, match="it compares"):
                    variables.holds(source, strict=True)
            else:
                assert variables.holds(source, strict=True) == variables.holds(source)
