"""What the engine asks before each dispatch: resources, callers, a plan's bounds, undos and reviewers."""

from pointsman.ledger import entries as e
from pointsman.rules.governance import Activate, EnrolAgent, Revoke, RevokeAgent
from tests.verify.forger import UNDOABLE, Forger
from tests.verify.forgeries import EXCERPT, finds, in_both_versions
from tests.verify.forgeries.plans import CANCEL, PAY, PLAN, WITHHELD, approved, cancel, pay

RESOURCE = {"resource": "args.order"}


@in_both_versions("", "A1", "A1")
@in_both_versions("rulings", "A1", "B2")
@in_both_versions("rulings", "A1", "")
@in_both_versions("rulings", "A1", "[secret]")
@in_both_versions("rulings", "A1", "A1", contract={})
@finds("", {"id": 7}, '{"id":7}')
@finds("", "😀" * 300, "😀" * 254 + "…")
@finds("rulings?", "[secret]", "[secret]")
@finds("rulings?", "A1", "B2", withheld=True)
def a_resource(order, named, contract=RESOURCE, withheld=False, version=2):
    forger = Forger.begin(contract, version=version, rules=[])
    forger.run(args={"order": order}, resource=named)
    return forger.withholding() if withheld else forger


@finds("", "enrolled")
@finds("authority", "enrolled revoked")
@finds("", "enrolled revoked", version=1)
@finds("", "enrolled revoked enrolled")
@finds("authority", "enrolled requested revoked")
@finds("", "paid enrolled revoked", undo=True)
def a_call_by_an_agent_that_was(events, undo=False, version=2):
    forger, action = Forger.begin(UNDOABLE, version=version), None
    for event in events.split():
        if event == "enrolled":
            forger.change(EnrolAgent(name="support", tools=("*",), token="0" * 64))
        elif event == "revoked":
            forger.change(RevokeAgent(name="support"))
        else:
            action = forger.run() if event == "paid" else forger.request()
    forger.undo(action) if undo else forger.dispatch(action or forger.request())
    return forger


@finds("", "olga", ["otto", "piet"])
@finds("authority", "", ["olga", "piet"])
@finds("authority", "pia", ["olga", "piet"])
@finds("", "", ["olga", "piet"], version=1)
def the_person_of_an_agent_that_acts_for_olga(person, voters, version=2):
    """With her name left out, she could approve her own request."""
    forger = Forger.begin(version=version)
    forger.change(EnrolAgent(name="support", person="olga", tools=("*",), token="0" * 64))
    forger.dispatch(forger.approve(forger.request(500, grade="medium", person=person), voters))
    return forger


@in_both_versions("", protected=["B*"], scope=["A*"])
@in_both_versions("plans", protected=["A*"])
@in_both_versions("plans", scope=["B*"])
@in_both_versions("plans", scope=["*"], contract={})
@in_both_versions("plans", protected=["A*"], reviewed=True)
@in_both_versions("plans", protected=["A*"], reviewed=True, call={"plan": "0" * 64})
@in_both_versions("", budget={"sum": "args.amount", "limit": 10})
@in_both_versions("plans", budget={"sum": "args.amount", "limit": 9.5})
@in_both_versions("", budget={"sum": "args.absent", "limit": 0})
@in_both_versions("plans", budget={"limit": 0})
def a_step_within_its_plans_bounds(contract=RESOURCE, reviewed=False, call=None, version=2, **bounds):
    forger, task = approved(Forger.begin(contract, version=version), **bounds)
    pay(forger, task, **{"grade": "gentle", "ruling": "allow"} if reviewed else {}, **call or {})
    return forger


@finds("", "A2")
@finds("plans", "B2")
@finds("", "B2", version=1)
@in_both_versions("plans", "B2", grade=None)
def a_step_edited_to_an_order(order, grade="gentle", version=2):
    forger, task = approved(Forger.begin(RESOURCE, version=version), protected=["B*"])
    step = forger.edit(forger.request(**forger.as_step(task, "pay")), PAY | {"order": order}, grade)
    forger.dispatch(step, "allow")
    return forger


def two_payments(limit, spends, version):
    steps = [
        {"id": name, "tool": "refund", "args": PAY | {"order": name}, "spends": each}
        for name, each in zip("ab", spends, strict=True)
    ]
    return approved(Forger.begin(version=version), steps=steps, budget={"sum": "args.amount", "limit": limit})


@in_both_versions("", 20, ["10", "10"])
@in_both_versions("plans", 19, ["10", "10"])
@in_both_versions("", 20, [None, None])
@in_both_versions("plans", 19, [None, None])
@in_both_versions("plans", 19, ["0", "0"])
@in_both_versions("plans", 19, ["0", None])
@in_both_versions("plans", 19, ["-10", "-10"])
def two_steps_of_ten_that_are_frozen_as(limit, spends, version=2):
    forger, task = two_payments(limit, spends, version)
    for name in "ab":
        forger.run(args=PAY | {"order": name}, **forger.as_step(task, name))
    return forger


@finds("", 20)
@finds("plans", 21)
@finds("", 21, version=1)
def a_bound_step_after_an_edited_one(amount, version=2):
    forger, task = two_payments(30, ["10", None], version)
    first = forger.request(args=PAY | {"order": "a"}, **forger.as_step(task, "a"))
    forger.answer(forger.dispatch(forger.edit(first, {"order": "a", "amount": amount}), "allow"))
    forger.run(args=PAY | {"order": "b"}, **forger.as_step(task, "b"))
    return forger


@in_both_versions("")
@in_both_versions("plans", name="refund", args=PAY)
@in_both_versions("plans", name="note")
@in_both_versions("plans", args={"refund": "R2"})
@in_both_versions("plans", args=CANCEL | {"more": 1})
@in_both_versions("plans", contract={})
@in_both_versions("plans", outcome="refused")
@finds(WITHHELD, withheld=True)
def an_undo_during_a_halt(contract=UNDOABLE, outcome="ok", withheld=False, version=2, **call):
    forger = Forger.begin(contract, version=version)
    original = forger.run(outcome=outcome)
    forger.halt()
    forger.undo(original, **call)
    return forger.withholding("result") if withheld else forger


@finds("", CANCEL)
@finds("", CANCEL | {"key": "R1"})
@finds("plans", {"refund": "R2", "key": "R1"})
def an_undo_with_an_argument_that_the_gateway_fills(args):
    undo = {"tool": "shop/cancel", "args": {"refund": "result.id", "key": "result.id"}}
    forger = Forger.begin(tools={"refund": {"undo": undo}, "cancel": {"key_arg": "key"}})
    forger.undo(forger.run(), args=args)
    return forger


@finds("policies?", {})
@finds("plans policies?", {"undo": {"tool": "void"}})
def an_undo_that_a_later_policy_gave(contract):
    forger = Forger.begin(contract)
    original = forger.run()
    later = {"default": "allow", "tools": {"refund": UNDOABLE}}
    forger.change(Activate(policy=later, replaces=forger.policy.digest))
    forger.undo(original)
    return forger


@finds(f"{WITHHELD} {EXCERPT}")
def an_undo_whose_original_is_not_shown():
    forger = Forger.begin(UNDOABLE)
    return forger.excerpt(forger.undo(original := forger.run()), [original])


@finds("plans")
def a_forced_call_that_undoes_nothing():
    forger = Forger.begin()
    forger.run(forced=True)
    return forger


@finds("plans", ["R2"])
@finds("", ["R2"], version=1, recorded=True)
@finds("", ["R2", "R1"])
@finds("plans", ["R2", "R1"], recorded=True)
def an_undo_edited_to_cancel(refunds, recorded=False, version=2):
    forger = Forger.begin(UNDOABLE, version=version)
    original = forger.run()
    undo = forger.request(name="cancel", args=CANCEL, grade="gentle", undoes=original, ordered_by="olga")
    for refund in refunds:
        forger.edit(undo, {"refund": refund})
    forger.answer(forger.dispatch(undo, "allow"))
    if recorded:
        forger.add(e.Undone(subject=original, state="succeeded", by=undo))
    return forger


@in_both_versions("plans")
def a_plans_undo_edited_by_nobody(version):
    forger, task = approved(Forger.begin(version=version))
    paid = pay(forger, task)
    forger.progress(task, "undoing")
    undo = forger.request(name="cancel", args=CANCEL, undoes=paid, **forger.as_step(task, "pay"))
    forger.dispatch(forger.edit(undo, {"refund": "R2"}, None))
    return forger


@in_both_versions("", "cancel")
@in_both_versions("plans", "refund")
def a_plans_undo_with_a_review_of_its_own(name, version):
    forger, task = approved(Forger.begin(version=version))
    paid = pay(forger, task)
    forger.progress(task, "undoing")
    review = {"grade": "gentle", "ruling": "allow"}
    if name == "cancel":
        cancel(forger, task, paid, **review)
    else:
        pay(forger, task, undoes=paid, **review)
    return forger


FINANCE = {"grades": {"gentle": ["public"]}, "admin_grade": "allow"}
ALL_THREE = ["olga", "piet", "pia"]


def two_rules(when=True, version=2):
    return Forger.begin(
        version=version, rules=[{"when": when, "then": "gentle"}, {"then": "medium"}], **FINANCE
    )


@finds("", ALL_THREE)
@finds("authority", ["olga", "piet"])
@finds("", ["olga", "piet"], version=1)
@finds("authority", ["olga", "piet"], when="args.amount > 5")
@finds("", ["olga", "piet"], when="args.amount > 50")
@finds("authority", ["olga", "piet"], withheld=True)
def the_reviewers_of_two_rules(people, withheld=False, **terms):
    forger = two_rules(**terms)
    roles = ("owner", "professional", "public")[: len(people)]
    forger.dispatch(forger.approve(forger.request(grade="medium", review={"roles": roles}), people))
    return forger.withholding() if withheld else forger


@finds("", ALL_THREE, ("gentle",))
@finds("plans authority", ["olga", "piet"], ("gentle",))
@finds("authority", ["olga", "piet"], ())
@finds("", ["olga", "piet"], (), version=1)
def the_reviewers_of_a_plan_under_two_rules(people, also, version=2):
    forger, roles = two_rules(version=version), ("owner", "professional", "public")[: len(people)]
    task = forger.submit(forger.open_task("medium"), plan=PLAN | {"also": also}, review={"roles": roles})
    pay(forger, forger.pass_stop(task, people), ruling="medium")
    return forger


@finds("", "args.order == 42", 41)
@finds("rulings authority", "args.order == 42", "42")
@finds("", "args.order == 42", "42", version=1)
@finds("rulings authority", "!(args.order != 42)", "42")
@finds("", "!(args.order != 42)", "42", version=1)
@finds("", "args.order == 42 && args.amount > 50", "42")
@finds("rulings authority", "args.order == 42 || args.amount > 50", "42")
@in_both_versions("rulings authority", "args.order > 42", "1")
def a_denial_that_compares(when, order, version=2):
    forger = Forger.begin(version=version, rules=[{"when": when, "then": "deny"}])
    forger.run(args={"order": order, "amount": 1})
    return forger


@finds("", "restore", Revoke(name="otto"))
@finds("", "restore", RevokeAgent(name="support"))
@finds("governance", "olga", Revoke(name="otto"))
@finds("governance", "restore", Revoke(name="otto"), version=1)
@finds("governance", "restore", Revoke(name="otto"), Revoke(name="olga"))
@finds("governance", "restore", RevokeAgent(name="nobody"))
@finds("governance", "restore", EnrolAgent(name="mallory", tools=("*",), token="1" * 64))
def unreviewed_changes_after_a_halt_by(by, *changes, version=2):
    forger = Forger.begin(version=version)
    forger.change(EnrolAgent(name="support", tools=("*",), token="0" * 64))
    forger.add(e.Halted(scope="all", by=by))
    for change in changes:
        forger.add(e.Enacted(change=change))
    return forger
