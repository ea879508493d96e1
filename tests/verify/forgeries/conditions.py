"""What a rule or a budget can ask for."""

from tests.verify.forger import Forger
from tests.verify.forgeries import finds

TWO = {"tool": "refund", "when": "args.amount > 100", "then": "gentle", "reviewers": ["professional"] * 2}


@finds("", ["piet", "otto"])
@finds("authority", ["piet"])
@finds("rulings?", ["piet", "otto"], withheld=True)
@finds("authority rulings?", ["piet"], withheld=True)
@finds("authority", ["piet", "otto"], {"tool": "refund", "then": "gentle"})
@finds("", ["piet", "otto"], {"tool": "refund", "then": "deny", "mode": "observe"})
def fewer_reviewers_than_a_rule_names(people, *rules, withheld=False):
    f = Forger.begin(rules=[TWO, *rules])
    action = f.request(500, grade="gentle", review={"roles": ("professional",) * len(people)})
    for person in people:
        f.vote(action, person, role="professional")
    f.answer(f.dispatch(f.move(action, "ready")))
    return f.withholding("args") if withheld else f


@finds("", "enforce")
@finds("rulings authority", "observe")
def allowed_by_a_rule_that_only_observes(mode):
    f = Forger.begin(default="gentle", rules=[{"tool": "refund", "then": "allow", "mode": mode}])
    f.run()
    return f
