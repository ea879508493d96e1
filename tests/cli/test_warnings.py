"""What `check` and `apply` refuse, and what they warn of."""

import itertools
import json
import random
from pathlib import Path

import pytest

from pointsman.config.load import load_config
from pointsman.engine.catalog import Schema
from pointsman.rules.expressions import ExpressionError, Variables, expression
from pointsman.rules.policy import Policy
from pointsman.rules.schemas import Arguments
from pointsman.rules.tools import ToolName
from pointsman.service.lint import findings

SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "amount": {"type": "integer"},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"$ref": "#/$defs/unit"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "force": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "kind": {"const": "card"},
        "more": {"type": "object"},
    },
    "$defs": {"unit": {"enum": ["EUR", "USD"]}},
}
TOOLS = {ToolName("pay", "bank"): SCHEMA, ToolName("post", "bank"): {"type": "object"}}


def found(*rules, **policy):
    document = {"rules": [{"tool": "pay", "then": "deny"} | rule for rule in rules], **policy}
    return [each for each in findings(Policy(document), TOOLS, []) if each.path]


@pytest.mark.parametrize(
    ("when", "why"),
    [
        ('args.amount == "5"', "`args.amount` is a number"),
        ('"5" != args["amount"]', "`args.amount` is a number"),
        ('args.force == "true"', "is true or false"),
        ("args.note > 5", "is text or null"),
        ('args.unit in ["eur", "usd"]', 'is "EUR" or "USD"'),
        ("args.count > 9", "at most 9"),
        ("!(args.count >= 1)", "at least 1"),
        ("has(args.forced) && args.forced", "takes no `args.forced`"),
        ("double(args.total) * 2.0 > 1.0", "takes no `args.total`"),
        ('args.amount.startsWith("9")', "is a number"),
        ("7 in args.tags", "each of `args.tags` is text"),
        ("args.tags.exists(t, t == 7)", "`t` is text"),
        ('args.force && (args.unit == "GBP" || args.count == 0)', "is"),
    ],
)
def test_a_rule_that_the_schema_rules_out_is_a_mistake(when, why):
    first = found({"when": when})[0]
    assert first.fatal and why in first.problem
    assert found({"when": when, "tool": "post"}) == []  # whose schema proves nothing
    assert not any(each.fatal for each in found({"when": when, "tool": ["pay", "post"]}))


@pytest.mark.parametrize(
    "when",
    [
        False,
        "args.amount == 5.0 && args.count >= 9 && args.note == null",
        'args.more.deep.down == "x" && context.a == 1',
        "!has(args.force) || args.force == null || has(args.force) == true",
        'string(args.amount) == "5" && int(args.note) > 5 && size(args.tags) > 100',
        'args.tags.exists(args, args == "x") && "x" in args.more',
        "args.tags.all(t, t == 7) && args.?total.orValue(1) == 1",
    ],
)
def test_a_rule_that_can_match_is_left_alone(when):
    assert found({"when": when}) == []


def test_a_dead_part_of_a_rule_and_a_glob_are_only_warned_of():
    for rule in (
        {"when": 'args.unit in ["eur", "USD"]'},
        {"when": 'args.force || args.amount == "5"'},
        {"when": "has(args.total)", "tool": "pa*"},
        {"tool": "delete_*"},
    ):
        assert [each.fatal for each in found(rule)] == [False]


def test_no_proof_is_refuted_by_a_call_that_fits_the_schema():
    rng, proofs = random.Random(1), 0
    values = {"count": [1, 5, 9], "unit": ["EUR", "USD"], "note": [None, "", "EUR"], "force": [True, False]}
    calls = [{}, *(dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))]
    assert not any(map(Schema(SCHEMA).problem, calls))

    def condition(depth):
        field = f"args.{rng.choice([*values, 'other'])}"
        one, two = (json.dumps(rng.choice([0, 1, 9, 9.5, "EUR", "x", True])) for _ in range(2))
        sign = rng.choice(["==", "!=", "<", "<=", ">", ">="])
        forms = [
            f"{field} {sign} {one}",
            f"{one} {sign} {field}",
            f"{field} in [{one}, {two}]",
            f"has({field})",
        ]
        if not depth:
            return rng.choice([*forms, f"{field} == null", field])
        return f"{rng.choice(['', '!'])}({condition(depth - 1)} {rng.choice(['&&', '||'])} {condition(0)})"

    for source in (condition(rng.randrange(3)) for _ in range(400)):
        if Arguments(SCHEMA).never(expression(source).tree):
            proofs += 1
            for args in calls:
                with pytest.raises((ExpressionError, AssertionError)):
                    assert Variables({"args": args}).holds(source, strict=True)
    assert 50 < proofs < 350


@pytest.mark.parametrize(
    "key",
    [
        1,
        True,
        '"args.amount"',
        "tool.name",
        ["tool.upstream", "'a'"],
        "args.kind",
        "has(args.note)",
        "1 // args.a",
    ],
)
def test_a_business_key_that_tells_no_calls_apart_is_a_mistake(key):
    assert [each.path for each in found(tools={"pay": {"once_per": key}}) if each.fatal] == [
        ("tools", "pay", "once_per")
    ]
    for varies in ("args.amount", "args", "agent.name", "task.id", "context.day", "args.?note.orValue('')"):
        assert found(tools={"pay": {"once_per": ["tool.name", varies]}}) == []


def test_a_limit_that_lets_any_negative_amount_through_is_warned_of():
    def warned(*rules, **policy):
        return sum("a negative `args.amount`" in each.problem for each in found(*rules, **policy))

    small, large = {"when": "args.amount <= 100", "then": "allow"}, {"when": "args.amount > 100"}
    assert warned(small, large) == warned(large, default="allow") == warned({"then": "allow"}, large) == 1
    for when in ("100 > args.amount && args.force", "double(args.amount) < 1.5", "!(args.amount > 5)"):
        assert warned(small | {"when": when}) == warned(small | {"when": when, "tool": "a_function"}) == 1
    assert not warned(large) and not warned(small | {"when": "args.amount > 0 && args.amount <= 100"})
    assert not warned(small, {"when": "has(args.amount) && args.amount < 0"})
    assert not warned(small, budgets=[{"name": "b", "sum": "args.amount", "limit": 1, "window": "1h"}])
    assert found(small | {"when": "args.count <= 5"}) == []


@pytest.mark.parametrize("example", ["examples/shop", "examples/support_desk", "deploy"])
def test_the_examples_give_no_warning(example):
    policy = load_config(Path(__file__).parents[2] / example / "pointsman.yaml").policy
    assert [each for each in findings(policy, {}, []) if each.path] == []


SLIPS = """\
mode: observe
tools: {pay: {settles_within: 1s, secrets: [ammount]}}
rules:
  - {tool: wire, then: steep}
  - {tool: pay, when: args.amount < 5, then: allow}
"""


def test_apply_shows_every_warning_that_check_gives(cli, tiny):
    cli.run("init", "--as", "olga")
    cli.write(tiny.upstream + SLIPS)
    shown = cli.run("apply", status=2).stdout  # before anything has started or pinned the upstream
    warnings = cli.json("check")["warnings"]
    assert len(warnings) == 7 and all(f"Warning: {each}" in shown for each in warnings)
    done = cli.run("apply", "--yes", "--json")
    assert json.loads(done.stdout)["warnings"] == warnings and all(each in done.stderr for each in warnings)


@pytest.mark.parametrize(
    "policy", ["rules: [{tool: pay, when: args.amount == '5', then: deny}]", "tools: {pay: {once_per: 1}}"]
)
def test_check_and_apply_refuse_alike_even_where_the_upstream_does_not_start(cli, tiny, policy):
    cli.run("init", "--as", "olga", "--", *tiny.command)
    cli.write(tiny.upstream + policy)
    refusal = cli.run("check", status=2).stderr
    assert "line 3" in refusal and cli.run("apply", "--yes", status=2).stderr == refusal
    away = "upstreams:\n  tiny: {command: [x], env: {A: '${NOT_SET_ANYWHERE}'}}\n"
    name = next(iter(cli.json("tools", "list")))["upstream"]
    cli.write(away.replace("tiny", name) + policy)
    assert cli.run("apply", "--yes", status=2).stderr == refusal
    cli.write(away.replace("tiny", name) + "default: deny")
    assert "only against its pinned tools" in cli.run("apply", "--yes").stdout


def test_check_reads_rules_as_the_gateway_does_after_a_prefix_and_with_several_matches(cli, tiny):
    rules = "grades: {gentle: [finance]}\nrules: [{tool: pay, then: gentle}, {tool: tiny/pay, then: medium}]"
    cli.write(tiny.upstream + rules)
    cli.run("init", "--as", "olga")
    cli.write(tiny.upstream.replace("tiny:", "bank:").replace("]}", "], prefix: b_}") + rules)
    assert cli.json("check", "--call", "b_pay", '{"amount": 1}')["roles"] == [
        "owner",
        "professional",
        "finance",
    ]
    assert "no upstream has" not in cli.run("check").stdout
