"""Checks 13 to 16."""

from msgspec.structs import replace

from pointsman.ledger import entries as e
from pointsman.rules.governance import Activate, Resume
from tests.verify.forger import HOUR, RULES, Forger
from tests.verify.forgeries import finds

LOOKUP = {"lookup": {"tool": "get_order", "found": "true"}, "settles_within": "1s"}


@finds("", 100, None)
@finds("rulings authority", 101, None)
@finds("", 101, "medium")
@finds("rulings authority", 1001, "medium")
@finds("", 1001, "steep")
@finds("rulings authority", 5001, "steep")
def a_ruling(amount, grade):
    forger = Forger.begin()
    forger.run(amount, grade=grade)
    return forger


@finds("rulings?", None)
@finds("rulings?", "medium")
@finds("rulings", "gentle")
@finds("", None, rules=[])
@finds("rulings authority", None, rules=[], default="gentle")
@finds("rulings authority", None, rules=[{"then": "gentle"}])
@finds(
    "",
    "gentle",
    rules=[{"then": "gentle"}, {"then": "allow"}, {"halt_after": {"denials": 1, "window": "1h"}}],
)
@finds("rulings authority", None, rules=[{"then": "gentle"}, {"when": "args.amount < 5", "then": "allow"}])
@finds("", None, default="deny", mode="observe")
@finds("", None, "get_order", default="deny")
def a_ruling_with_values_withheld(grade, name="refund", **policy):
    forger = Forger.begin(**policy)
    forger.run(name=name, grade=grade)
    return forger.withholding()


@finds("rulings?", 100)
@finds("rulings authority", 101)
@finds("rulings?", 101, also="args.order == 'A1'")
@finds("rulings?", 101, also="context.region == 'EU'")
def a_ruling_on_the_entrys_own_copy(amount, also=None):
    forger = Forger.begin(
        {"disclose": ["amount"]}, rules=[{**RULES[0], "when": f"args.amount > 100 && {also or 'true'}"}]
    )
    forger.run(amount, disclosed={"amount": amount}, context={"region": "EU"})
    return forger.withholding()


@finds("rulings?", {"amount": f"[secret {'0' * 64}]"})
@finds("rulings?", {"amount": [{"deep": "[secret]"}, 1]})
@finds("", {"amount": 1, "card": "[secret]"})
@finds("rulings authority", {"amount": 101, "card": "[secret]"})
def a_ruling_beside_a_secret(args):
    forger = Forger.begin()
    forger.run(args=args)
    return forger


@finds("rulings")
def a_request_under_another_policy():
    forger = Forger.begin()
    forger.request()
    forger.last().policy = "0" * 64
    return forger


@finds("", "get_order")
@finds("rulings", "refund")
def a_read_during_a_halt(name):
    forger = Forger.begin()
    forger.halt()
    forger.run(name=name, read=True)
    return forger


@finds("", ["olga", "piet"])
@finds("authority", ["olga"])
@finds("authority", ["olga"], roles=("owner",))
def the_votes_for_a_dispatch(people, **review):
    forger = Forger.begin()
    forger.dispatch(forger.approve(forger.request(500, grade="medium", review=review), people))
    return forger


@finds("authority votes")
def a_call_swapped_after_the_votes():
    forger = Forger.begin()
    action = forger.approve(forger.request(500, grade="medium"))
    request = forger.last(e.Requested)
    request.call = replace(request.call, task="another")
    forger.dispatch(action)
    return forger


@finds("authority!")
def a_dispatch_of_what_is_held():
    forger = Forger.begin()
    forger.dispatch(forger.request(500, grade="medium"))
    return forger


def a_passport(**claims):
    forger = Forger.begin({"resource": "args.order"})
    forger.dispatch(forger.approve(forger.request(500, grade="medium", context={"a": 1})), **claims)
    return forger


finds("")(a_passport)
for claim in ("tenant", "agent", "tool", "resource", "args", "context", "plan", "approval", "policy"):
    finds("authority", **{claim: "another"})(a_passport)
for claim, value in (("governed", 0), ("uses", 2), ("expires", Forger(None).now)):
    finds("authority", **{claim: value})(a_passport)


@finds("authority")
def a_call_that_names_no_arguments():
    forger = Forger.begin()
    action = forger.request(name="note")
    forger.last().call = replace(forger.last().call, args="")
    forger.dispatch(action)
    return forger.withholding()


@finds("plans")
def a_write_passed_off_as_an_ordered_undo_during_a_halt():
    forger = Forger.begin()
    forger.halt()
    forger.run(500, grade="medium", ordered_by="olga")
    return forger


@finds("", "tool:note")
@finds("halts", "tool:refund")
@finds("halts", "tool:refund", resumed=True)
def a_dispatch_after_a_halt(scope, resumed=False):
    forger = Forger.begin()
    action = forger.approve(forger.request(500, grade="medium"))
    halt = forger.halt(scope)
    if resumed:
        forger.change(Resume(scope=scope, halts=(halt,)))
    forger.dispatch(action)
    return forger


@finds("", HOUR - 1)
@finds("authority", HOUR)
@finds("authority", HOUR, stretched=1)
@finds("", HOUR, stretched=HOUR, rules=[{"then": "allow", "deadline": "2h"}])
def a_late_dispatch(later, stretched=0, **policy):
    forger = Forger.begin(**policy)
    action = forger.request()
    forger.last().deadline += stretched
    forger.now += later
    forger.dispatch(action)
    return forger


@finds("", 0)
@finds("authority", 1)
def a_revision_keeps_its_deadline_under_a_stricter_policy(stretched):
    forger = Forger.begin()
    before = forger.record(action := forger.request(500, grade="medium"))
    forger.change(Activate(policy={"review_deadline": "1m"}, replaces=forger.policy.digest))
    review = forger.review(action, before.review.digest, "gentle")
    terms = {"policy": forger.policy.digest, "deadline": before.deadline + stretched, "review": review}
    forger.add(e.Revised(subject=action, state="held", call=before.call, **terms))
    return forger


@finds("once", {}, "lost")
@finds("", {"key_arg": "key"}, "lost")
@finds("once!", {"key_arg": "key"}, "ok")
def a_second_attempt(contract, outcome):
    forger = Forger.begin(contract)
    forger.dispatch(forger.run(outcome=outcome))
    return forger


@finds("once policies?")
def a_second_attempt_under_a_contract_that_came_later():
    forger = Forger.begin()
    action = forger.run(outcome="lost")
    lenient = {"default": "allow", "tools": {"refund": {"idempotent": True}}}
    forger.change(Activate(policy=lenient, replaces=forger.policy.digest))
    forger.dispatch(action)
    return forger


@finds("", LOOKUP, 1000, conclusive=True)
@finds("once", LOOKUP, 999, conclusive=True)
@finds("", LOOKUP, 999)
@finds("once", LOOKUP, 999, began=1)
@finds("once", {}, 1000)
def a_look(contract, later, **look):
    forger = Forger.begin(contract)
    action = forger.run(outcome="lost")
    forger.now += later
    forger.look(action, **look)
    return forger


@finds("once", "business_key", "ok")
@finds("once", "business_key", "lost")
@finds("", "business_key", "refused")
@finds("once", "caller_key", "ok")
@finds("once", "repeats", "ok")
@finds("once", "lock", "lost")
@finds("", "lock", "ok")
def two_actions_with_one_key(field, outcome):
    forger = Forger.begin()
    forger.run(outcome=outcome, **{field: "k"})
    forger.run(agent="second", **{field: "another"})
    forger.run(agent="third", **{field: "k"})
    return forger


@finds("once", "lock")
@finds("once", "caller_key")
def a_business_key_freed_by_a_key_of_another_kind(field):
    forger = Forger.begin()
    forger.run(business_key="k")
    forger.run(outcome="refused", **{field: "k"})
    forger.run(business_key="k")
    return forger


@finds("", grade="medium", repeats="a12-abcd")
@finds("once", grade="medium")
@finds("once", repeats="a12-abcd")
def a_deliberate_repeat(**call):
    forger = Forger.begin()
    forger.run(business_key="k")
    forger.run(500 if "grade" in call else 10, business_key="k", **call)
    return forger


ONCE = {"once_per": "args.order"}, "business_key"
EXCLUSIVE = {"resource": "args.order", "exclusive": True}, "lock"


@finds("", *ONCE, "A2", "other")
@finds("once", *ONCE, "A1", "other")
@finds("once", *ONCE, "A2", "")
@finds("once? rulings?", *ONCE, "A1", "other", withheld=True)
@finds("once rulings?", *ONCE, "A1", "", withheld=True)
@finds("", *EXCLUSIVE, "A2", "other")
@finds("once", *EXCLUSIVE, "A1", "other")
@finds("once", *EXCLUSIVE, "A2", "")
def a_key_that_the_contract_demands(contract, field, order, keyed, withheld=False):
    forger = Forger.begin(contract)
    forger.dispatch(forger.request(args={"order": "a1", "amount": 1}, **{field: "k"}))
    forger.run(args={"order": order.lower(), "amount": 1}, **{field: keyed})
    return forger.withholding() if withheld else forger


@finds("")
def one_business_value_under_two_tools():
    forger = Forger.begin(tools={"refund": ONCE[0], "note": ONCE[0]})
    for name in ("refund", "note"):
        forger.run(name=name, business_key=name, similar_key=f"similar {name}")
    return forger


@finds("", {"region": "EU"})
@finds("rulings authority", None)
def a_rule_that_reads_an_absent_context_is_beyond_the_page(context):
    forger = Forger.begin(rules=[{"when": "context.region == 'EU'", "then": "allow"}])
    forger.run(context=context)
    return forger
