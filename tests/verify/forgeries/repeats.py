"""Check 16 from version 2 on: what a reply means, twins, and keys that follow their values."""

from copy import copy

from pointsman.ledger import entries as e
from pointsman.rules.duplicates import as_read
from pointsman.rules.governance import Accept, Activate, Resolve
from pointsman.rules.tools import ToolName
from tests.verify.forger import ERROR, HOUR, Forger, keyed
from tests.verify.forgeries import EXCERPT, finds, in_both_versions
from tests.verify.forgeries.actions import LOOKUP
from tests.verify.forgeries.budgets import BUDGET, charge, spend
from tests.verify.forgeries.plans import approved, pay
from tests.verify.forgeries.tasks import roll_back

PAID, DECLINED = ({"result": {"status": status}} for status in ("paid", "declined"))
FAILS, PENDS = ({name: "result.status == 'declined'"} for name in ("failed_when", "pending_when"))
ONCE = {"once_per": "args.order"}
REVIEWED = {"grade": "gentle", "ruling": "allow"}


@in_both_versions("", "ok", PAID)
@in_both_versions("once", "refused", PAID)
@in_both_versions("once", "unsent", PAID)
@in_both_versions("once", "lost", PAID)
@in_both_versions("once", "refused", PAID, {"failed_when": True})
@in_both_versions("once", "refused", PAID, FAILS)
@in_both_versions("once", "refused", {"result": {}}, FAILS)
@in_both_versions("", "refused", DECLINED, FAILS)
@in_both_versions("once", "ok", DECLINED, FAILS)
@in_both_versions("", "accepted", DECLINED, PENDS)
@in_both_versions("once", "ok", DECLINED, PENDS)
@in_both_versions("once", "accepted", PAID, PENDS)
@in_both_versions("once", "ok", ERROR)
@in_both_versions("", "refused", ERROR)
@in_both_versions("once", "refused", None)
@finds("", "accepted", PAID)
@finds("once", "accepted", PAID, version=1)
@finds("", "ok", DECLINED, FAILS, elsewhere=True)
@finds("", "failed", ERROR)
@finds("once", "failed", PAID)
@finds("once", "failed", ERROR, ONCE, business_key="k")
@finds("once", "failed", ERROR, {"key_arg": "key"})
@finds("once", "failed", ERROR, LOOKUP)
@finds("order!", "failed", ERROR, version=1)
def a_reply_labelled(outcome, reply, contract=None, version=2, **call):
    forger = Forger.begin(contract, version=version)
    forger.answer(forger.dispatch(forger.request(**call)), outcome, reply=reply)
    if reply is None:
        forger.last().result, forger.values[forger.index()] = "", {}
    return forger


def rule_out(forger, action):
    change = Resolve(action=action, seen=forger.index(subject=action), happened=False)
    forger.add(e.Resolved(subject=action, state="failed", proposal=forger.change(change)))


@finds("once")
@finds("once", request="another")
@finds("once", request="")
@finds("once", **REVIEWED)
@finds("once", twins=("a12-abcd",))
@finds("once", twins=("a2-abcd",) * 8, **REVIEWED)
@finds("", twins=("a12-abcd",), **REVIEWED)
@finds("", amount=11)
@finds("", agent="another")
@finds("once", later=24 * HOUR - 1)
@finds("", later=24 * HOUR)
@finds("", ruled_out=True)
@finds("", contract={"idempotent": True})
@finds("", contract={"repeat_window": "0s"})
@finds("", outcome="refused", version=1)
def a_retry_after_an_error(contract=None, outcome="failed", later=0, ruled_out=False, version=2, **call):
    forger = Forger.begin(contract, version=version)
    first = forger.run(outcome=outcome)
    if ruled_out:
        rule_out(forger, first)
    forger.now += later
    forger.run(**call)
    return forger


@finds("")
@finds("", edited=True)
@finds(EXCERPT, excerpt=True)
def a_call_after_a_reviewed_retry(edited=False, excerpt=False):
    forger = Forger.begin()
    retry = forger.request(grade="gentle", twins=(forger.run(outcome="failed"),))
    forger.edit(retry, {"amount": 9}) if edited else forger.approve(retry)
    forger.answer(forger.dispatch(retry, "allow"))
    last = forger.run()
    return forger.excerpt(last, [retry]) if excerpt else forger


@finds("once")
@finds("", version=1)
@finds("", twins=("a12-abcd",), **REVIEWED)
@finds("", agent="another")
@finds("", name="note")
@finds("", {"repeat_window": "0s"})
@finds("once", {"resource": "args.order"}, agent="another")
@finds("once", {"resource": "args.order"}, order=" a1")
@finds("", {"resource": "args.order"}, order="A2")
def a_write_beside_one_in_doubt(contract=None, order="A1", version=2, **call):
    forger = Forger.begin(contract, version=version)
    forger.run(outcome="lost")
    forger.run(args={"order": order, "amount": 1}, **call)
    return forger


@finds("", 40)
@finds("budgets", 41)
@finds("", 100, ruled_out=True)
@finds("", 100, later=HOUR)
def spending_after_an_error_on_sixty(amount, ruled_out=False, later=0):
    forger = Forger.begin(budgets=[BUDGET])
    first = spend(forger, 60, outcome="failed")
    if ruled_out:
        rule_out(forger, first)
    forger.now += later
    spend(forger, amount)
    return forger


@finds("plans", "failed")
@finds("plans", "failed", retried=True)
@finds("", "failed", ruled_out=True)
@finds("", "refused", version=1)
def a_rollback_over_an_error(outcome, ruled_out=False, retried=False, version=2):
    forger, task = approved(Forger.begin(version=version))
    step = pay(forger, task, outcome=outcome)
    if ruled_out:
        rule_out(forger, step)
    roll_back(forger, forger.progress(task, "undoing"))
    if retried:
        forger.last().phase, forger.last().verdict = "running", None
    return forger


def keys_of(value):
    exact, caseless = keyed(as_read(value)), keyed(as_read(value, any_case=True))
    return {"business_key": exact, "similar_key": "" if exact == caseless else caseless}


def refund(forger, order, exactly=False, **call):
    """With the keys that the engine gives it, or `exactly` as version 1 did."""
    keys = {"business_key": keyed(order)} if exactly or forger.version == 1 else keys_of(order)
    return forger.run(args={"order": order, "customer": "C", "amount": 1}, **keys | call)


def two_orders(first, second, version=2, **call):
    forger = Forger.begin(ONCE, version=version)
    refund(forger, first)
    refund(forger, second, **call)
    return forger


for pair in (("42", 42), ("a1", "a1 "), ("a1", "a\u200b1"), ("\xe9", "e\u0301"), ("a1", ["a1"])):
    finds("once", *pair)(two_orders)
    finds("once", *pair, exactly=True)(two_orders)
    finds("", *pair, version=1)(two_orders)
for pair in (("a1", "A1"), ("strasse", "Straße")):
    finds("once", *pair)(two_orders)
    finds("once", *pair, exactly=True)(two_orders)
    finds("", *pair, twins=("a12-abcd",), **REVIEWED)(two_orders)
    finds("", *pair, version=1)(two_orders)
finds("", "42", "042")(two_orders)
finds("", "i", "\u0131")(two_orders)


@finds("once")
def a_twin_by_case_hidden_behind_a_refused_one():
    forger = Forger.begin(ONCE)
    refund(forger, "A1", outcome="refused", twins=(refund(forger, "a1"),), **REVIEWED)
    refund(forger, "A1")
    return forger


@finds("", 43)
@finds("once", 42)
@finds("once", "42")
@finds("once", "42", rekeyed=None)
@finds("once", 42, rekeyed=None)
@finds("once", 42, rekeyed="a decoy")
def a_repeat_of_42_across_the_upgrade(order, rekeyed=42):
    forger = Forger.begin(ONCE, version=1)
    first = refund(forger, 42)
    forger.add(e.Upgraded())
    if rekeyed:
        forger.add(e.Rekeyed(subject=first, state="succeeded", **keys_of(rekeyed)))
    refund(forger, order)
    return forger


@finds("", "a2", keyed("a2"))
@finds("once", "a1", "a fresh one")
def a_key_that_the_upgrade_leaves_as_it_is(order, key):
    forger = Forger.begin(ONCE, version=1)
    refund(forger, "a1")
    forger.add(e.Upgraded())
    refund(forger, order, business_key=key)
    return forger


@finds("policies?", ONCE, "D")
@finds("once policies?", ONCE, "C")
@finds("once policies?", ONCE, "C", rekeyed=False)
@finds("policies?", {}, "D")
@finds("once policies?", {}, "C", rekeyed=False)
def a_repeat_under_another_once_per(contract, customer, rekeyed=True):
    forger = Forger.begin(contract)
    first = refund(forger, "A1") if contract else refund(forger, "A1", business_key="", similar_key="")
    later = {"default": "allow", "tools": {"refund": {"once_per": "args.customer"}}}
    forger.change(Activate(policy=later, replaces=forger.policy.digest))
    if rekeyed:
        forger.add(e.Rekeyed(subject=first, state="succeeded", **keys_of("C")))
    forger.run(args={"customer": customer}, **keys_of(customer))
    return forger


@finds("once", ONCE)
@finds("once", {})
def a_business_key_freed_by_rekeying(contract):
    forger = Forger.begin(contract)
    forger.add(e.Rekeyed(subject=refund(forger, "a1"), state="succeeded", business_key="a decoy"))
    refund(forger, "a1")
    return forger


@finds("", 40)
@finds("budgets", 41)
def a_share_of_a_budget_across_the_upgrade(amount):
    forger = Forger.begin(budgets=[BUDGET | {"per": "args.order"}], version=1)
    spend(forger, 60, [charge(60, keyed(42))], args={"order": 42, "amount": 60})
    forger.add(e.Upgraded())
    spend(forger, amount, [charge(amount, keyed("42"))], args={"order": 42, "amount": amount})
    return forger


RENAMED = {
    "upstream": (e.Named(upstream="till", was="shop"), ToolName.of("till", "refund")),
    "prefix": (e.Named(upstream="shop", prefix="eu_"), ToolName.of("shop", "refund", "eu_")),
}


def after_a_new(what, then, order="a2", **call):
    rules = {
        "a rule": [{"tool": "shop/refund", "when": "args.order == 'a2'", "then": "deny"}],
        "a rule on its name": [
            {"when": "tool.name == 'refund' && tool.upstream == 'shop' && args.order == 'a2'", "then": "deny"}
        ],
    }
    forger = Forger.begin(tools={"shop/refund": ONCE}, rules=rules.get(then, []))
    forger.add(e.Named(upstream="shop"))
    refund(forger, "a1")
    if then == "a halt":
        forger.halt("tool:shop/refund")
    named, tool = RENAMED[what]
    forger.add(copy(named))
    refund(forger, order, tool=tool, **call)
    return forger


for what in RENAMED:
    finds("", what, "nothing")(after_a_new)
    finds("once", what, "nothing", "a1")(after_a_new)
    finds("once", what, "nothing", "a1", business_key="a fresh one")(after_a_new)
    finds("once", what, "nothing", business_key="")(after_a_new)
    finds("halts", what, "a halt")(after_a_new)
    finds("rulings authority", what, "a rule")(after_a_new)
    finds("rulings authority", what, "a rule on its name")(after_a_new)


@finds("governance", "called")
@finds("governance", "pinned")
@finds("order!", "named")
@finds("", "unknown")
def another_past_for_an_upstream_that_is(how):
    """It would take the other's keys, and so forget its own."""
    forger = Forger.begin(ONCE)
    if how == "called":
        refund(forger, "a1")
    elif how != "unknown":
        pinned = e.Enacted(change=Accept(tools={"shop": {"refund": "d"}}))
        forger.add(e.Named(upstream="shop") if how == "named" else pinned)
    forger.add(e.Named(upstream="shop", was="ghost"))
    return forger


@finds("", "d")
@finds("authority", "another")
def a_pin_after_a_rename(definition):
    forger, (named, tool) = Forger.begin(), RENAMED["upstream"]
    forger.add(e.Enacted(change=Accept(tools={"shop": {"refund": "d"}})))
    forger.add(copy(named))
    forger.run(tool=tool, definition=definition)
    return forger
