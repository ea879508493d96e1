"""One review that covers an agent's coming calls."""

from pointsman.ledger import entries as e
from pointsman.rules.actions import Place, User
from pointsman.rules.governance import EnrolAgent, Grant, Resume, Revoke, RevokeAgent
from tests.verify.forger import HOUR, Forger
from tests.verify.forgeries import EXCERPT, finds

HERE = Place(folder="/shop")
RULES = [
    {"tool": "*", "then": "gentle"},
    {"tool": "refund", "when": "args.amount > 100", "then": "medium"},
    {"tool": "refund", "when": "args.amount > 5000", "then": "deny"},
]


def proposed(grade="gentle", forger=None, **terms):
    forger = forger or Forger.begin(rules=RULES)
    usual = {"action": "a1-abcd", "agent": "support", "place": HERE, "tool": "shop/refund", "lasts": HOUR}
    grant = Grant(grade=grade, roles=tuple(forger.policy.roles(grade)), **usual | terms)
    return forger, forger.propose(grant, grade, requester=grant.person)


def granted(*args, people=None, **terms):
    forger, grant = proposed(*args, **terms)
    forger.votes(grant, people)
    return forger, forger.enact(grant)


def run_under(forger, grant, amount=10, ruling="gentle", **call):
    return forger.run(amount, grant=grant, ruling=ruling, **{"place": HERE} | call)


@finds("")
@finds("", place=None)
@finds("authority", agent="another")
@finds("authority", person="otto")
@finds("authority", place=Place(folder="/blog"))
@finds("authority", name="cancel")
@finds("authority", amount=500, ruling="medium")
@finds("authority", amount=9000, ruling="deny")
@finds("authority", ungrantable=True)
@finds("authority", over=("daily",))
@finds("authority", user=User(name="olga"))
@finds("", user=User(name="pia"))
@finds("authority", twins=("a1-abcd",))
@finds("authority", repeats="a1-abcd")
def a_call_under_a_grant(**call):
    forger, grant = granted()
    run_under(forger, grant, **call)
    return forger


@finds("", when="args.amount < 20")
@finds("authority", when="args.amount < 5")
@finds("authority", when="args.amount != 'ten'")
@finds("authority", when="action.undoable")
@finds("authority", when="args.amount < 20", undeclared=True)
@finds("", uses=2)
@finds("authority", uses=1)
@finds("authority", lasts=1000)
@finds("authority", place=None)
@finds("", tool="*")
def two_calls_within_its_bounds(undeclared=False, **terms):
    forger, grant = granted(**terms)
    for amount in (10, 11):
        run_under(forger, grant, amount, undeclared=undeclared)
        forger.now += 1000
    return forger


@finds("", ["olga", "piet"])
@finds("governance authority", ["olga"])
@finds("votes governance authority", ["olga", "piet"], person="olga")
def a_grant_of_two_reviewers(people, person=""):
    forger, grant = granted("medium", people=people, person=person)
    run_under(forger, grant, 500, "medium", person=person)
    return forger


@finds("", signed=True)
@finds("authority signed?", signed=False)
@finds("authority", signed=True, enacted=False)
def a_grant_is_signed_and_enacted(signed, enacted=True):
    forger, grant = proposed()
    forger.vote(grant, signed=signed)
    run_under(forger, forger.enact(grant) if enacted else grant)
    return forger


@finds("", "agent:another")
@finds("authority", "all")
@finds("authority", "agent:support")
@finds("authority", "tool:refund")
@finds("authority", "task:chores")
@finds("authority", "revoked")
@finds("authority", "its signer")
@finds("authority", "its agent")
def a_call_after_its_grant_has_ended(by):
    forger, grant = granted(people=["otto"])
    if by == "revoked":
        forger.add(e.GrantsRevoked(grants=(grant,), by="pia"))
    elif by == "its signer":
        forger.change(Revoke(name="otto"))
    elif by == "its agent":
        enrol = EnrolAgent(name="support", tools=("*",), token="0" * 64)
        for change in (enrol, RevokeAgent(name="support"), enrol):
            forger.change(change)
    else:
        forger.change(Resume(scope=by, halts=(forger.halt(by),)))
    run_under(forger, grant, task="chores")
    return forger


@finds("", "another")
@finds("authority", "key")
def a_granted_call_that_the_books_have(booked):
    forger, grant = granted()
    forger.add(e.Booked(keys=(booked,)))
    run_under(forger, grant, similar_key="key")
    return forger


@finds(EXCERPT)
@finds(f"authority? {EXCERPT}", uses=1)
@finds(f"authority {EXCERPT}", shows_review=False)
def an_excerpt_of_a_granted_call(shows_review=True, **terms):
    forger, grant = granted(**terms)
    action = run_under(forger, grant)
    return forger.excerpt(action, () if shows_review else forger.indexes(subject=grant)[:-1])


@finds("rulings? authority?")
def a_grants_condition_on_withheld_arguments():
    forger, grant = granted(when="args.amount < 20")
    run_under(forger, grant)
    return forger.withholding()
