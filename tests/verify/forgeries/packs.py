"""What a pack, `read_when` and `undoable` let through, and what they do not."""

from pointsman.ledger import entries as e
from pointsman.rules.governance import Accept, Activate
from tests.verify.forger import HOUR, UNDOABLE, Forger, keyed
from tests.verify.forgeries import finds

ARGUMENTS = ["order", "amount", "note?"]
ALLOWS = {"tool": "refund", "then": "allow"}
DRY = {"read_when": "args.?dry.orValue(false) == true"}
KEEPS = {"keep": {"files": "args.order"}}


def packed(contract=None, rulings=(ALLOWS,), own=None, **policy):
    """A ledger whose pack has this contract for `refund`. `own` is the user's."""
    pack = {"name": "shop", "tools": {"refund": {"arguments": ARGUMENTS, **(contract or {})}}}
    packs = {"shop": pack | {"rules": list(rulings)}}
    return Forger.begin(own, packs=packs, **{"default": "gentle", "rules": []} | policy)


@finds("", {"dry": True})
@finds("rulings authority", {"dry": False})
@finds("rulings authority", {})
@finds("rulings authority", {"dry": "true"})
@finds("", {"method": "GET"}, {"read_when": "args.method != 'POST'"})
@finds("rulings authority", {"method": ["POST"]}, {"read_when": "args.method != 'POST'"})
@finds("", {}, {"read_when": "!has(args.filename)"})
@finds("rulings authority", {"filename": "a"}, {"read_when": "!has(args.filename)"})
@finds("rulings?", {"dry": False}, withheld=True)
def a_call_recorded_as_a_read(args, contract=DRY, withheld=False):
    forger = Forger.begin(contract, default="gentle", rules=[])
    forger.run(args=args, read=True)
    return forger.withholding() if withheld else forger


@finds("", True)
@finds("rulings", False)
@finds("rulings? halts? budgets?", False, withheld=True)
def a_read_past_a_halt_and_a_budget(dry, withheld=False):
    forger = Forger.begin(DRY, rules=[], budgets=[{"name": "none", "limit": 0, "window": "1h"}])
    forger.halt()
    forger.run(args={"dry": dry}, read=True)
    return forger.withholding() if withheld else forger


@finds("", True)
@finds("once", False)
def a_read_that_is_sent_again(dry):
    forger = Forger.begin(DRY, rules=[])
    forger.dispatch(forger.run(args={"dry": dry}, read=dry, outcome="lost"))
    return forger


@finds("", True)
@finds("once", False)
@finds("rulings? once?", True, withheld=True)
def a_dry_run_without_a_business_key(dry, withheld=False):
    forger = Forger.begin(DRY | {"once_per": "args.order"}, rules=[])
    forger.run(args={"order": "A1", "dry": dry}, read=dry)
    return forger.withholding() if withheld else forger


@finds("", "select 1")
@finds("rulings authority", "delete from orders")
def sql_beyond_the_page_recorded_as_a_read(sql):
    forger = Forger.begin({"read_when": "sql_is_read(args.sql, 'sqlite')"}, default="gentle", rules=[])
    forger.run(args={"sql": sql}, read=True)
    return forger


@finds("")
@finds("", rules=[{"tool": "refund", "when": "args.amount > 10", "then": "gentle"}])
@finds("rulings authority", rules=[{"tool": "refund", "when": "args.amount > 9", "then": "gentle"}])
@finds("rulings authority", rules=[{"then": "gentle"}])
@finds("rulings authority", rules=[{"then": "gentle"}], withheld=True)
@finds("rulings authority", default="deny")
@finds("rulings authority", default="deny", withheld=True)
@finds("rulings authority", rulings=[{"tool": "refund", "then": "gentle"}], default="allow")
@finds("", rulings=[{"tool": "refund", "then": "deny"}], rules=[ALLOWS])
@finds("", rulings=[ALLOWS | {"when": "args.amount < 11"}])
@finds("rulings authority", rulings=[ALLOWS | {"when": "args.amount < 10"}])
@finds("rulings?", rulings=[ALLOWS | {"when": "args.amount < 10"}], withheld=True)
def a_call_sent_as_allowed_under_a_pack(withheld=False, **terms):
    forger = packed(**terms)
    forger.run()
    return forger.withholding() if withheld else forger


@finds("", ["gentle", "medium"], ["olga", "piet"])
@finds("authority", ["medium"], ["piet"])
def two_rulings_of_a_pack(grades, voters):
    rulings = [{"tool": "refund", "then": then} for then in ("gentle", "medium")]
    forger = packed(rulings=rulings, grades={"medium": ["professional"]})
    action = forger.request(grade="medium", review={"roles": tuple(forger.policy.roles(*grades))})
    forger.dispatch(forger.approve(action, voters))
    return forger


@finds("", 2)
@finds("authority", 3)
def the_deadline_that_a_pack_gives(hours):
    forger = packed(rulings=[ALLOWS | {"deadline": "2h"}])
    forger.request()
    forger.entries[-1].deadline = forger.now + hours * HOUR
    return forger


@finds("", {"refund": ("amount", "order")})
@finds("", {"refund": ("amount", "note", "order")})
@finds("rulings authority", {"refund": ("amount", "iban", "order")})
@finds("rulings authority", {"refund": ("order",)})
@finds("rulings authority", {"other": ("amount", "order")})
@finds("rulings authority", {"pay": ("amount", "order")}, "pay")
def a_tool_that_a_pack_may_recognise(arguments, name="refund"):
    forger = packed(rulings=[{"then": "allow"}])
    forger.add(e.Named(upstream="shop", arguments=arguments))
    forger.run(name=name)
    return forger


@finds("", accepted=True)
@finds("rulings authority", accepted=False)
def another_schema_to_get_past_a_pack(accepted):
    """Nobody reviews a `named` entry."""
    forger = packed(rulings=[{"tool": "refund", "then": "deny"}], default="allow")
    forger.add(e.Named(upstream="shop", arguments={"refund": ("amount", "order")}))
    forger.add(e.Enacted(change=Accept(tools={"shop": {"refund": "old"}})))
    forger.add(e.Named(upstream="shop", arguments={"refund": ("iban",)}))
    forger.add(e.Offered(upstream="shop", tools={"refund": "new"}))
    if accepted:
        forger.change(Accept(tools={"shop": {"refund": "new"}}))
    forger.run(definition="new" if accepted else "old")
    return forger


@finds("", {"effect": "read"}, {})
@finds("rulings authority", {"effect": "read"}, {"effect": "write"})
@finds("rulings authority", {"effect": "read"}, {}, restated={"refund": ["effect"]})
@finds("rulings authority", {"effect": "read"}, {"read_when": "args.amount == 0"})
@finds("", {"read_when": "args.amount > 0"}, {"timeout": "1s"})
@finds("rulings authority", {"read_when": "args.amount > 0"}, {}, restated={"refund": ["effect"]})
def a_read_by_the_pack_and_the_users_keys(contract, own, **policy):
    forger = packed(contract, [], own, **policy)
    forger.run(read=True)
    return forger


@finds("", {})
@finds("once", {"idempotent": False})
def sent_again_by_the_pack_and_the_users_keys(own):
    forger = packed({"idempotent": True}, own=own)
    forger.dispatch(forger.run(outcome="lost"))
    return forger


@finds("policies?", rekeyed=True)
@finds("once policies?", rekeyed=False)
def a_pack_that_gains_a_business_key(rekeyed):
    forger = packed()
    first, policy = forger.run(), packed({"once_per": "args.order"}).policy.document
    forger.change(Activate(policy=policy, replaces=forger.policy.digest))
    if rekeyed:
        forger.add(e.Rekeyed(subject=first, state="succeeded", business_key=keyed("A1")))
    forger.run(args={"order": "B2" if rekeyed else "A1"}, business_key=keyed("B2" if rekeyed else "A1"))
    return forger


@finds("", UNDOABLE)
@finds("rulings", {})
@finds("", KEEPS, {"unkept": ""})
@finds("rulings", KEEPS, {"unkept": "It is too large."})
@finds("rulings", KEEPS)
@finds("rulings?", KEEPS, {"unkept": "It is too large."}, withheld=True)
@finds("rulings", KEEPS, {"unkept": ""}, own={"keep_values": False})
@finds("", KEEPS, {"unkept": ""}, restated={"refund": ["keep_values"]})
def a_call_allowed_because_it_is_undoable(contract, watch=None, withheld=False, **terms):
    forger = packed(contract, [ALLOWS | {"when": "action.undoable"}], **terms)
    forger.run(undoable=True, watch=watch)
    return forger.withholding("watch") if withheld else forger
