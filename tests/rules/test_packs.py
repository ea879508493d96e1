"""A pack in a policy: which tools it recognises, how the user's keys override it, and when it rules."""

import pytest

from pointsman.rules.expressions import Variables
from pointsman.rules.governance import Governance
from pointsman.rules.policy import Policy
from pointsman.rules.spec import CALL_SEVERAL, RESTORE_KEPT, Contract
from pointsman.rules.tools import Names, ToolName

WRITE = ToolName("write", "files")
KEEP, LOOKUP = {"files": "args.path"}, {"tool": "pointsman:state", "found": "result.as_expected"}
PACKED = {"arguments": ["path", "dry?"], "read_when": "args.dry", "keep": KEEP, "lookup": LOOKUP}
WATCH, UNDO = {"tool": "read"}, {"tool": "write", "args": {"content": "watch"}}


def policy(contract=PACKED, rulings=({"then": "allow"},), names=None, shipped=True, **own):
    pack = {"name": "disk", "shipped": shipped, "tools": {"write": contract}, "rules": list(rulings)}
    return Policy({"packs": {"files": pack}, **own}, names or Names())


def named(*arguments, names=None, upstream="files", prefix="", was=""):
    return (names or Names()).named(upstream, prefix, was, (), {"write": arguments})


def decide(under, tool=WRITE, **args):
    return under.decide(tool, Variables({"args": {"dry": False} | args}))


@pytest.mark.parametrize(
    ("names", "tool", "recognised"),
    [
        (Names(), WRITE, True),
        (named("path"), WRITE, True),
        (named("dry", "path"), WRITE, True),
        (named("dry"), WRITE, False),
        (named("path", "mode"), WRITE, False),
        (Names().named("files", "", "", (), {"read": ("path",)}), WRITE, False),
        (Names(), ToolName("erase", "files"), False),
        (Names(), ToolName("write", "other"), False),
        (named("path", prefix="f_"), ToolName.of("files", "write", "f_"), True),
        (named("path", names=named("path"), upstream="disk", was="files"), ToolName("write", "disk"), True),
    ],
)
def test_a_pack_gives_nothing_to_a_tool_that_it_does_not_recognise(names, tool, recognised):
    under = policy(names=names)
    assert (under.contract(tool) != Contract()) == recognised
    assert decide(under, tool).ruling == ("allow" if recognised else "gentle")


@pytest.mark.parametrize("upstream", ["files", "disk"])
def test_a_changed_schema_counts_only_once_it_is_accepted(upstream):
    was = "files" * (upstream != "files")
    changed, tool = (
        named("mode", names=named("path"), upstream=upstream, was=was),
        ToolName("write", upstream),
    )
    assert policy(names=changed).pack_of(tool)
    assert policy(names=changed.accepting({upstream: ["read"]})).pack_of(tool)
    assert not policy(names=changed.accepting({upstream: ["write"]})).pack_of(tool)


@pytest.mark.parametrize(
    ("packed", "own", "restated", "left"),
    [
        (PACKED, {"timeout": "1s"}, [], {"read_when", "keep", "lookup", "undo"}),
        (PACKED, {}, ["effect"], {"keep", "lookup", "undo"}),
        (PACKED, {"effect": "write"}, [], {"keep", "lookup", "undo"}),
        (PACKED, {"watch": WATCH}, [], {"read_when", "watch", "writes"}),
        (PACKED, {"keep_values": False}, [], {"read_when", "writes"}),
        (PACKED, {}, ["keep_values"], {"read_when", "keep", "lookup", "undo"}),
        ({"watch": WATCH, "undo": UNDO}, {"watch": {"tool": "stat"}}, [], {"watch"}),
        ({"watch": WATCH, "undo": UNDO}, {"keep": KEEP}, [], {"keep", "undo"}),
    ],
)
def test_a_users_key_takes_with_it_what_rested_on_the_packs(packed, own, restated, left):
    contract = policy(packed, tools={"write": own}, restated={"write": restated}).contract(WRITE)
    keys = ("read_when", "keep", "lookup", "undo", "watch", "writes")
    assert {key for key in keys if getattr(contract, key) is not None} == left
    assert "keep" not in left or contract.undo.tool == RESTORE_KEPT
    assert "writes" not in left or contract.writes == "args.path"


@pytest.mark.parametrize(
    ("own", "args", "is_read"),
    [
        ({}, {}, True),
        ({"read_when": "args.n == 1"}, {"n": 1}, True),
        ({"read_when": "args.n == 1"}, {"n": 2}, False),
        ({"read_when": "args.n == 1"}, {}, False),
        ({"read_when": "args.n != 1"}, {"n": "1"}, False),
        ({"read_when": "args.n"}, {"n": 1}, False),
    ],
)
def test_only_what_is_certainly_a_read_is_one(own, args, is_read):
    under = policy({"effect": "read"}, tools={"write": own})
    assert under.is_read(WRITE, Variables({"args": args})) == is_read


def test_a_call_whose_arguments_are_bound_later_is_no_read():
    seen = Variables({"args": {"dry": True}})
    assert [policy().is_read(WRITE, seen, unknown) for unknown in ((), [("args", "dry")])] == [True, False]


@pytest.mark.parametrize(
    ("packs", "own", "args", "ruling"),
    [
        ("allow", {}, {}, "allow"),
        ("medium", {"default": "allow"}, {}, "medium"),
        ("medium", {}, {"dry": True}, "allow"),
        ("allow", {"default": "deny"}, {}, "deny"),
        ("allow", {"rules": [{"then": "steep"}]}, {}, "steep"),
        ("deny", {"rules": [{"then": "allow"}]}, {}, "allow"),
        ("medium", {"rules": [{"when": "args.dry", "then": "deny"}]}, {}, "medium"),
        ("medium", {"rules": [{"when": "args.dry", "then": "deny"}]}, {"dry": True}, "deny"),
    ],
)
def test_a_pack_rules_on_writes_that_no_rule_of_the_users_matches(packs, own, args, ruling):
    assert decide(policy(rulings=[{"then": packs}], **own), **args).ruling == ruling


@pytest.mark.parametrize(
    ("rules", "grades"),
    [
        ([], ("allow",)),
        ([{"tool": "files/write", "then": "deny"}], ("deny",)),
        ([{"tool": "f_write", "when": "args.n > 2", "then": "deny"}], ("allow",)),
        ([{"tool": "write", "then": "deny"}, {"tool": "pointsman:*", "then": "allow"}], ("deny",)),
        (
            [{"when": "args.n == 1", "then": "gentle"}, {"tool": "erase", "then": "steep"}],
            ("steep", "gentle"),
        ),
    ],
)
def test_an_undo_of_several_calls_meets_the_rules_of_each(rules, grades):
    names = named("path", names=named("path"), prefix="f_")
    calls = [{"tool": "write", "args": {"n": 1}}, {"tool": "f_erase", "args": {"n": 2}}]
    decision = decide(policy(names=names, rules=rules), ToolName(CALL_SEVERAL, "files"), calls=calls)
    assert decision.grades == grades


def test_another_version_of_a_shipped_pack_leaves_a_file_applied():
    signed = policy()
    governance = Governance(policy=signed, policies={signed.digest: signed})
    renamed = Policy({"packs": {"files": signed.document["packs"]["files"] | {"name": "other"}}})
    upgraded = policy({"effect": "read"})
    assert upgraded.digest != signed.digest
    assert governance.has_applied(upgraded.own_digest)
    for other in (policy(default="allow"), policy(shipped=False), renamed, Policy({})):
        assert not governance.has_applied(other.own_digest)


def test_a_users_own_pack_is_part_of_what_must_be_applied():
    assert policy(shipped=False).own_digest == policy(shipped=False).digest
    assert policy(shipped=False).own_digest != policy({"effect": "read"}, shipped=False).own_digest
