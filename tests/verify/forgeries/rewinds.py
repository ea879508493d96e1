"""The gateway's own undos, and one review that covers many undos."""

from pointsman.ledger import entries as e
from pointsman.rules.actions import Place
from pointsman.rules.governance import Resume, Revoke, Rewind
from pointsman.rules.tools import ToolName
from tests.verify.forger import UNDOABLE, Forger
from tests.verify.forgeries import EXCERPT, finds
from tests.verify.forgeries.packs import KEEPS
from tests.verify.forgeries.plans import approved, pay

RESTORE, SEVERAL = "pointsman:restore", "pointsman:calls"
TWO_CALLS = {"undo": UNDOABLE["undo"] | {"also": [{"tool": "reopen", "args": {"order": "args.order"}}]}}
CALLS = [{"tool": "cancel", "args": {"refund": "R1"}}, {"tool": "reopen", "args": {"order": "A1"}}]


@finds("")
@finds("plans", of="another")
@finds("plans", kept=False)
@finds("plans", contract=UNDOABLE)
@finds("plans", tool=ToolName(RESTORE, "bank"))
@finds("plans", tool=ToolName(RESTORE, "shop", "refund"))
@finds("plans", tool=ToolName("refund", "shop", RESTORE))
def a_restore(contract=KEEPS, of="its original", kept=True, **call):
    forger = Forger.begin(contract, rules=[])
    other, original = (forger.run(n, undoable=kept, watch={"unkept": "" if kept else "No."}) for n in (1, 2))
    forger.undo(original, name=RESTORE, args={"action": other if of == "another" else original}, **call)
    return forger


@finds("", "cancel")
@finds("plans", RESTORE)
@finds("plans", SEVERAL)
def a_call_that_undoes_nothing(name):
    forger = Forger.begin(TWO_CALLS, rules=[])
    forger.run(name=name, args={"calls": CALLS, "action": forger.run()})
    return forger


@finds("", CALLS)
@finds("plans", CALLS[:1])
@finds("plans", CALLS[::-1])
@finds("plans", [*CALLS, {"tool": "refund", "args": {"amount": 9000}}])
@finds("plans", [CALLS[0], {"tool": "reopen", "args": {"order": "B2"}}])
@finds("plans", CALLS, contract=UNDOABLE)
@finds("rulings authority", CALLS, {"tool": "reopen", "then": "deny"})
@finds("", CALLS, {"tool": "reopen", "when": "args.order == 'B2'", "then": "deny"})
@finds("rulings authority", CALLS, {"tool": "shop/cancel", "then": "medium"})
@finds("", CALLS, {"tool": "cancel", "then": "medium"}, grade="medium", ruling="medium")
def an_undo_of_several_calls(calls, *rules, contract=TWO_CALLS, grade="gentle", ruling="allow"):
    forger = Forger.begin(contract, rules=list(rules))
    call = {"undoes": forger.run(), "ordered_by": "olga"}
    forger.run(name=SEVERAL, args={"calls": calls}, grade=grade, ruling=ruling, **call)
    return forger


def proposed(forger, *actions, grade="gentle"):
    return forger.propose(Rewind(actions=actions, grades=(grade,)), grade)


def rewound(forger, *actions, grade="gentle", people=None):
    return forger.change(Rewind(actions=actions, grades=(grade,)), grade, people)


def undo_under(forger, rewind, original, **options):
    call = {"name": "cancel", "args": {"refund": "R1"}, "ordered_by": "olga"}
    return forger.run(undoes=original, rewind=rewind, **call | options)


@finds("")
@finds("authority", listed=False)
@finds("authority", forced=True)
@finds("authority", ordered_by="piet")
@finds("plans", args={"refund": "R2"})
@finds("plans", name="refund", args={"order": "A1", "amount": 10})
@finds("plans", agent="another")
@finds("plans", place=Place(folder="/elsewhere"))
def an_undo_under_a_rewind(listed=True, **call):
    forger = Forger.begin(UNDOABLE)
    first, second = forger.run(1), forger.run(2)
    undo_under(forger, rewound(forger, second if listed else first), second, **call)
    return forger


@finds("", "passed enacted")
@finds("authority", "")
@finds("authority", "passed")
@finds("governance authority", "enacted")
@finds("authority", "vetoed")
@finds("authority", "passed enacted revoked")
@finds("", "halted passed enacted")
@finds("", "passed halted enacted")
@finds("authority", "passed enacted halted")
@finds("authority", "passed enacted halted resumed")
@finds("authority", "passed enacted halted", "agent:support")
@finds("authority", "passed enacted halted", "tool:cancel")
@finds("", "passed enacted halted", "agent:another")
def a_rewind_that_was(events, scope="all"):
    forger = Forger.begin(UNDOABLE)
    rewind = proposed(forger, original := forger.run())
    for event in events.split():
        match event:
            case "passed":
                forger.vote(rewind, "otto")
            case "vetoed":
                forger.vote(rewind, "otto", "turn_back")
                forger.add(e.Dropped(subject=rewind, state="rejected", reason="No."))
            case "enacted":
                forger.enact(rewind)
            case "revoked":
                forger.change(Revoke(name="otto"))
            case "halted":
                halt = forger.halt(scope)
            case "resumed":
                forger.change(Resume(scope=scope, halts=(halt,)))
    undo_under(forger, rewind, original)
    return forger


@finds("", "medium")
@finds("", "steep")
@finds("authority", "gentle")
@finds("authority", "allow")
@finds("governance authority", "medium", reviewed_as="gentle")
@finds("", "medium", person="pia")
@finds("authority", "medium", person="olga")
@finds("plans", "medium", person="olga", named="")
def a_rewind_of_what_needs_a_medium_review(grade, reviewed_as=None, person="", named=None):
    forger = Forger.begin(UNDOABLE, rules=[{"tool": "cancel", "then": "medium"}])
    original = forger.run(person=person)
    rewind = forger.change(Rewind(actions=(original,), grades=(grade,)), reviewed_as or grade)
    undo_under(forger, rewind, original, ruling="medium", person=person if named is None else named)
    return forger


@finds("", ("gentle",))
@finds("governance", ())
@finds("governance", ("deny",))
@finds("order!", ("gentle",), version=1)
def a_rewind_of_the_grades(grades, version=2):
    forger = Forger.begin(UNDOABLE, version=version)
    forger.change(Rewind(actions=(forger.run(),), grades=grades))
    return forger


@finds("plans")
def a_rewind_of_what_was_yet_to_come():
    forger = Forger.begin(UNDOABLE)
    rewind = rewound(forger, f"a{len(forger.entries) + 3}-abcd")
    undo_under(forger, rewind, forger.run())
    return forger


@finds("", 1)
@finds("once", 2)
def undos_of_one_action_under_a_rewind(times):
    forger = Forger.begin(UNDOABLE)
    rewind = rewound(forger, original := forger.run())
    for _ in range(times):
        undo_under(forger, rewind, original)
    return forger


@finds("", as_step=False)
@finds("authority", as_step=True)
def an_undo_of_a_plans_step_under_a_rewind(as_step):
    """By naming the plan, it could take its arguments from there without the plan's approval."""
    forger, task = approved(Forger.begin(UNDOABLE))
    original = pay(forger, task)
    call = forger.as_step(task, "pay") if as_step else {"task": task}
    undo_under(forger, rewound(forger, original), original, **call)
    return forger


@finds(EXCERPT, "neither")
@finds(EXCERPT, "the other")
@finds(f"authority {EXCERPT}", "its own")
def an_excerpt_without_the_review_of_a_rewind(which):
    forger = Forger.begin(UNDOABLE)
    first, second = forger.run(1), forger.run(2)
    rewinds = {"the other": rewound(forger, first), "its own": rewound(forger, second)}
    undo = undo_under(forger, rewinds["its own"], second)
    return forger.excerpt(undo, forger.indexes(subject=rewinds.get(which, "none"))[:-1])
