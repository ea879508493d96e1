"""Check 17."""

from pointsman.rules.actions import Charge
from tests.verify.forger import HOUR, UNDOABLE, Forger
from tests.verify.forgeries import EXCERPT, finds

BUDGET = {
    "name": "refunds",
    "tool": "*",
    "per": "agent.name",
    "sum": "args.amount",
    "limit": 100,
    "window": "1h",
}


def charge(amount, bucket="support", budget="refunds"):
    return Charge(budget=budget, bucket=bucket, amount=str(amount))


def spend(forger, amount, charges=None, outcome="ok", agent="support", **call):
    action = forger.request(amount, agent=agent, **call)
    forger.dispatch(action, budget=(charge(amount, agent),) if charges is None else tuple(charges))
    return forger.answer(action, outcome) if outcome else action


@finds("", 40)
@finds("budgets", 40.5)
@finds("", 100, agent="another")
@finds("budgets", 41, outcome=None)
@finds("", 100, outcome="refused")
@finds("budgets", 41, later=HOUR - 1)
@finds("", 100, later=HOUR)
@finds("budgets", 41, later=HOUR, outcome="lost")
@finds("", 100, mode="observe")
def spending_after_sixty(amount, outcome="ok", later=0, agent="support", **policy):
    forger = Forger.begin({"repeat_window": "0s"}, budgets=[BUDGET], **policy)
    spend(forger, 60, outcome=outcome)
    forger.now += later
    spend(forger, amount, agent=agent)
    return forger


@finds("", 100)
@finds("budgets", 100, 0.5)
def spending_from_nothing(*amounts):
    forger = Forger.begin(budgets=[BUDGET])
    for amount in (0, *amounts):
        spend(forger, amount)
    return forger


@finds("", 40, HOUR - 1)
@finds("budgets", 41, HOUR - 1)
@finds("", 100, HOUR)
def a_charge_that_settles_late(amount, later):
    """It ages from when it settled, and counts once."""
    forger = Forger.begin(budgets=[BUDGET])
    action = spend(forger, 60, outcome="lost")
    forger.now += HOUR
    forger.answer(action)
    forger.now += later
    spend(forger, amount)
    return forger


@finds("", 40)
@finds("budgets", 41)
def a_failure_that_turns_out_to_have_happened(amount):
    forger = Forger.begin({"lookup": {"tool": "get_order", "found": "true"}}, budgets=[BUDGET])
    forger.look(spend(forger, 60, outcome="refused"), "found", state="succeeded")
    spend(forger, amount)
    return forger


@finds("", [charge(10)])
@finds("budgets", [])
@finds("budgets", [charge(1)])
@finds("budgets", [charge(10, "fresh")])
@finds("budgets", [charge(10, "")])
@finds("budgets", [charge(10), charge(0, budget="decoy")])
@finds("budgets", [charge(10, "decoy"), charge(10)])
@finds("budgets? rulings?", [charge(1)], withheld=True)
@finds("order!", [charge(-1)], withheld=True)
@finds("order!", [charge("Infinity")], withheld=True)
@finds("order!", [charge("NaN")], withheld=True)
@finds("order!", [charge("1e9999")], withheld=True)
def the_charges_for_ten(charges, withheld=False):
    forger = Forger.begin(budgets=[BUDGET])
    spend(forger, 10)
    spend(forger, 10, charges)
    return forger.withholding() if withheld else forger


@finds("order!")
def a_negative_charge_to_a_budget_that_does_not_apply():
    forger = Forger.begin(budgets=[BUDGET | {"tool": "refund"}])
    spend(forger, 10, [charge(-100)], name="note")
    return forger


@finds("")
def reads_and_undos_spend_nothing():
    forger = Forger.begin(UNDOABLE, budgets=[BUDGET])
    spend(forger, 10, [], name="get_order", read=True)
    forger.undo(spend(forger, 100))
    return forger


@finds(f"budgets? {EXCERPT}")
def a_budget_in_an_excerpt():
    forger = Forger.begin(budgets=[BUDGET])
    return forger.excerpt(spend(forger, 10))


@finds("budgets")
def a_charge_to_no_share():
    forger = Forger.begin(budgets=[BUDGET])
    spend(forger, 100, [charge(100, "")])
    spend(forger, 100)
    return forger


@finds("", "ok", 40)
@finds("budgets", "ok", 41)
@finds("", "refused", 100)
def a_charge_that_is_handed_over_and_then_reported(outcome, amount):
    forger = Forger.begin(budgets=[BUDGET])
    action = spend(forger, 60, outcome=None)
    forger.last().state = "handed_over"
    forger.answer(action, outcome)
    spend(forger, amount)
    return forger
